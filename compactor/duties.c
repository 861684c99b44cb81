#include "compactor/duties.h"

#include <errno.h>
#include <malloc.h>

#include "base/clock.h"
#include "compactor/archive.h"
#include "compactor/auto_archive.h"
#include "compactor/cleaner.h"
#include "compactor/expiry.h"
#include "compactor/merge/auto_merge.h"
#include "compactor/pack_pending.h"
#include "compactor/purge.h"
#include "compactor/remote/remote.h"
#include "compactor/rotation.h"
#include "compactor/scheduled.h"
#include "compactor/tidy.h"
#include "fs/lifetime.h"

enum { REST_PER_CPU_TIME = 20 };         /* walking trees for policies takes 5% of a CPU at most */
#define REST_PER_FILE (20 * MICROSECOND) /* and so does looking at files that are not due */

/* One part's failure does not stop the others: they may make the room that it lacked. */
static int keep_first(int first, int next)
{
    return first ? first : next;
}

static uint64_t next_look(const struct pack_schedule *schedule, const struct rulebook *rules)
{
    uint64_t quiet = rulebook_shortest_quiet(rules);
    /* No more than twice in pack_after, or a steady trickle would make a segment of each file. */
    uint64_t wait = max_u64(schedule->wait, quiet / 2);

    if (!schedule->last_look || schedule->rules_version != rules->version)
        return 0;
    if (schedule->has_news)
        wait = min_u64(wait, rulebook_counts_pending(rules) ? 0 : quiet);
    return add_saturating(schedule->last_look, max_u64(wait, schedule->files_left * REST_PER_FILE));
}

static int pack_if_time(struct task *task, const struct round *round)
{
    struct pack_schedule *schedule = &task->compactor->pack_schedule;
    uint64_t now = clock_steady();
    int err = 0;

    schedule->has_news |= round->has_news;
    if (round->eager || now >= next_look(schedule, task->rules)) {
        uint64_t files_left = 0;

        err = pack_due_files(task, &files_left);
        *schedule = (struct pack_schedule){now, err ? 0 : task->wait, false, task->rules->version,
                                           files_left};
    }
    uint64_t next = next_look(schedule, task->rules);

    task->wait = next == NEVER ? NEVER : excess_u64(next, clock_steady());
    return err;
}

static int keep_up(struct task *task, struct round *round)
{
    int err = volume_reap_orphans(task->volume);

    mutex_lock(&task->compactor->work_lock);
    int clean_err = clean(task, false); /* first, for the room */

    err = keep_first(err, pack_if_time(task, round));
    if (task->result->files) /* the pack may have emptied log files, or left half a segment */
        clean_err = clean(task, false);
    int more = tidy_once(task, clean_err, true);

    mutex_unlock(&task->compactor->work_lock);
    return more > 0 && err == -ENOSPC ? more : keep_first(err, more);
}

static int serve(struct task *task, struct round *round)
{
    struct compactor *compactor = task->compactor;

    mutex_lock(&compactor->tree_lock);
    int err = finish_interrupted(task);

    mutex_unlock(&compactor->tree_lock);
    err = keep_first(err, purge_history(task));
    err = keep_first(err, run_scheduled_jobs(task));
    uint64_t started = clock_thread();
    uint64_t packed_before = task->result->bytes_in;
    uint64_t swaps_before = compactor->merging.swaps;

    err = keep_first(err, expire_old_files(task));
    err = keep_first(err, merge_due_directories(task));
    err = keep_first(err, archive_due_leaves(task));
    if (task->result->bytes_in == packed_before && compactor->merging.swaps == swaps_before)
        round->rest = max_u64(round->rest, (clock_thread() - started) * REST_PER_CPU_TIME);
    task->wait = task->wait ? max_u64(task->wait, round->rest) : 0;
    return err;
}

int run_duty(struct compactor *compactor, enum duty duty, struct round *round)
{
    struct pack_result counts = {0};
    struct task task;
    int result = task_open(&task, compactor, false, NULL, &counts);

    round->rest =
        result ? SECOND
               : clamp_u64(rulebook_shortest_quiet(task.rules) / 2, 100 * MILLISECOND, SECOND);
    if (!result && duty == DUTY_UPKEEP)
        result = keep_up(&task, round);
    else if (!result && duty == DUTY_REMOTE)
        result = remote_duty(&task);
    else if (!result)
        result = duty == DUTY_SERVICES ? serve(&task, round) : rotate_snapshots(&task);
    if (duty == DUTY_REMOTE) /* it keeps to its interval, whatever changes */
        round->rest = 3600 * SECOND;
    round->wait = task.wait;
    if (counts.bytes_in > 16 * MIB)
        (void)malloc_trim(0); /* tells only whether there was anything to give back */
    return task_close(&task, result);
}
