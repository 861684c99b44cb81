#include "tools/import/importer.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "compactor/jobs.h"
#include "compactor/recorder.h"
#include "tools/control/inner_path.h"
#include "tools/import/directories.h"
#include "tools/import/landing.h"
#include "tools/import/likeness.h"

enum { MAX_OFFERS = 1 << 16 };

enum data_use { DATA_NOT_EXPECTED, DATA_KEPT, DATA_COMPARED, DATA_DROPPED };

struct importer {
    struct import_run run;
    struct directories directories;
    struct landing landing;
    struct buffer answers;
    struct buffer scratch;
    uint64_t entries_seen;

    /* Of the open regular file. */
    enum data_use use;
    uint64_t end;      /* of its data so far */
    struct stat there; /* what it is compared with */
    int replace_err;   /* why it may not take that one's place */
    struct buffer path;
};

static int flush(struct importer *importer)
{
    id_map_free(&importer->directories.awaited);
    return landing_flush(&importer->run, &importer->landing);
}

static int flush_if_full(struct importer *importer)
{
    return landing_is_full(&importer->run, &importer->landing) ? flush(importer) : 0;
}

/* Landing what waits keeps that much, and may get its source removed. */
static int make_room(struct importer *importer, uint64_t bytes)
{
    struct space *space = &importer->run.volume->space;
    int err = space_admit(space, bytes);

    return err != -ENOSPC || (err = flush(importer)) ? err : space_admit(space, bytes);
}

static int keep_data(struct importer *importer, uint64_t offset, struct slice bytes)
{
    int err = flush_if_full(importer);

    if (!err)
        err = make_room(importer, bytes.size);
    return err ? err : landing_add_data(&importer->run, &importer->landing, offset, bytes);
}

static int drop_file(struct importer *importer, int why)
{
    if (importer->use != DATA_DROPPED)
        landing_last(&importer->landing)->state = WAITING_DROPPED;
    importer->use = DATA_DROPPED;
    return why ? run_refuse(&importer->run, (const char *)importer->path.data, why) : 0;
}

/* Only for what is to be written, so that a full disk still confirms what the store has. */
static int admit(struct importer *importer, const struct import_record *record, uint64_t *inode)
{
    struct import_run *run = &importer->run;
    int err = make_room(importer, INTAKE_ROW_BYTES + record->xattrs.size);

    return err || record->kind == IMPORT_LINK ? err
                                              : number_take_inode(run->volume, &run->inodes, inode);
}

/* The bytes that were equal have not been kept, so they are taken from the old file. */
static int keep_equal_start(struct importer *importer)
{
    struct volume *volume = importer->run.volume;
    uint64_t inode = importer->there.st_ino;
    struct stat now;
    int err = 0;

    for (uint64_t at = 0, hole = 0; !err && at < importer->end;) {
        err = volume_seek(volume, inode, at, SEEK_DATA, &at);
        if (!err && at >= hole)
            err = volume_seek(volume, inode, at, SEEK_HOLE, &hole);
        if (err || at >= importer->end)
            break;
        size_t size = min_u64(min_u64(hole, importer->end), window_end(at)) - at;
        ssize_t got = volume_read(volume, inode, importer->scratch.data, size, at);

        err = got <= 0 ? (got ? (int)got : -ESTALE)
                       : keep_data(importer, at, slice_of(importer->scratch.data, (size_t)got));
        at += got > 0 ? (uint64_t)got : 0;
    }
    if (!err || err == -ENXIO)
        err = volume_getattr(volume, inode, &now);
    return !err && compare_times(now.st_ctim, importer->there.st_ctim) ? -ESTALE : err;
}

/* Stays with DATA_COMPARED only if all is equal so far. */
static int compare(struct importer *importer, const struct import_record *record)
{
    bool is_cut = record->kind == IMPORT_END && record->number != (uint64_t)importer->there.st_size;
    int same = same_bytes(importer->run.volume, importer->there.st_ino, importer->end,
                          record->number, record->bytes, &importer->scratch);

    if (same < 0 || (same && !is_cut))
        return same < 0 ? same : 0;
    uint64_t inode = 0;
    int err = importer->replace_err;

    if (!err)
        err = admit(importer, record, &inode);
    landing_last(&importer->landing)->inode = inode;
    if (!err)
        err = keep_equal_start(importer);
    importer->use = DATA_KEPT;
    return err ? drop_file(importer, err) : 0;
}

static int take_data(struct importer *importer, const struct import_record *record)
{
    bool ends = record->kind == IMPORT_END;
    uint64_t end = record->number + record->bytes.size;

    if (record->number < importer->end || ends != !record->bytes.size ||
        end > window_end(record->number))
        return -EBADMSG;
    int err = importer->use == DATA_COMPARED ? compare(importer, record) : 0;

    importer->end = end;
    if (err || !ends)
        return err || importer->use != DATA_KEPT
                   ? err
                   : keep_data(importer, record->number, record->bytes);
    if (importer->use != DATA_DROPPED) {
        struct waiting *entry = landing_last(&importer->landing);
        bool is_there = importer->use == DATA_COMPARED;

        entry->size = end;
        entry->state = is_there ? WAITING_THERE : WAITING_WHOLE;
        entry->inode = is_there ? importer->there.st_ino : entry->inode;
        importer->run.counts.unchanged += is_there;
    }
    importer->use = DATA_NOT_EXPECTED;
    return 0;
}

static bool is_valid(const struct import_record *entry)
{
    mode_t mode = entry->mode;

    if (import_path_fault(entry->path) || (!*entry->path && !S_ISDIR(mode)))
        return false;
    if (entry->kind == IMPORT_LINK || S_ISLNK(mode))
        return *entry->path && entry->bytes.size &&
               !memchr(entry->bytes.data, '\0', entry->bytes.size) &&
               (entry->kind == IMPORT_LINK || (entry->bytes.size < PATH_MAX && !entry->device));
    return S_ISCHR(mode) || S_ISBLK(mode) ||
           (!entry->device && (S_ISREG(mode) || S_ISDIR(mode) || S_ISFIFO(mode) || S_ISSOCK(mode)));
}

/* Returns 1 if the store has the name with equal attributes, or 0 if the entry is to be written. */
static int look_at_place(struct importer *importer, const struct import_record *entry,
                         uint64_t parent)
{
    struct import_run *run = &importer->run;
    struct id_map *awaited = &importer->directories.awaited;
    bool is_settled_later = entry->kind == IMPORT_LINK || parent >= run->first_inode;

    if (is_settled_later && !S_ISLNK(entry->mode))
        return 0;
    uint64_t hash = import_path_hash(entry->path, strlen(entry->path));
    int err = is_settled_later || id_map_find(awaited, hash)
                  ? -ENOENT
                  : volume_resolve(run->volume, parent, import_last_part(entry->path), &importer->there);

    if (!err) {
        int same = same_attributes(run->volume, &importer->there, entry, &importer->scratch);

        importer->replace_err = run_check_replace(run, &importer->there, entry);
        if (!same && importer->replace_err)
            return importer->replace_err;
        if (same)
            return same;
    } else if (err != -ENOENT || !S_ISLNK(entry->mode)) {
        return err == -ENOENT ? 0 : err;
    }
    return id_map_insert(awaited, hash) ? 0 : -ENOMEM;
}

static int add_entry(struct importer *importer, const struct import_record *record)
{
    struct import_run *run = &importer->run;
    bool has_data = record->kind == IMPORT_ENTRY && S_ISREG(record->mode);
    struct waiting entry = {.state = has_data ? WAITING_OPEN : WAITING_WHOLE};
    int err =
        directories_find_parent(run, &importer->directories, record->path, true, &entry.parent);
    int is_there = err ? err : look_at_place(importer, record, entry.parent);

    if (is_there < 0)
        return is_there;
    if (is_there && !has_data) {
        entry.state = WAITING_THERE;
        run->counts.unchanged++;
    } else if (!is_there) {
        err = admit(importer, record, &entry.inode);
    }
    if (!err)
        err = landing_add(&importer->landing, record, entry);
    if (err || !has_data)
        return err;
    importer->use = is_there ? DATA_COMPARED : DATA_KEPT;
    buffer_clear(&importer->path);
    buffer_append(&importer->path, record->path, strlen(record->path) + 1);
    return buffer_error(&importer->path);
}

static int add_directory(struct importer *importer, const struct import_record *entry)
{
    int err = directories_add(&importer->run, &importer->directories, entry);

    if (err == -ENOSPC && !(err = flush(importer)))
        err = directories_add(&importer->run, &importer->directories, entry);
    return err;
}

static int take_entry(struct importer *importer, const struct import_record *entry)
{
    int err = flush_if_full(importer);

    if (err)
        return err;
    importer->entries_seen++;
    importer->end = 0;
    if (entry->kind == IMPORT_ENTRY && S_ISREG(entry->mode))
        importer->use = DATA_DROPPED;
    if (!is_valid(entry))
        err = -EINVAL;
    else if (entry->kind == IMPORT_ENTRY && S_ISDIR(entry->mode))
        err = add_directory(importer, entry);
    else
        err = add_entry(importer, entry);
    return err ? run_refuse(&importer->run, entry->path, err) : 0;
}

/* A file's times are coarser than the clock: by a tick, or by up to two seconds. */
static bool predates(struct timespec changed, struct timespec imported)
{
    uint64_t grain = changed.tv_nsec ? 20 * MILLISECOND : 2 * SECOND;

    return add_saturating(timespec_to_nanoseconds(changed), grain) <
           timespec_to_nanoseconds(imported);
}

static int take_offer(struct importer *importer, const struct import_record *offer)
{
    struct import_run *run = &importer->run;
    uint64_t parent = 0;
    struct stat there;
    int same = 0;

    if (importer->answers.size == MAX_OFFERS)
        return -EBADMSG;
    if (*offer->path && !import_path_fault(offer->path) &&
        !directories_find_parent(run, &importer->directories, offer->path, false, &parent) &&
        !volume_resolve(run->volume, parent, import_last_part(offer->path), &there) &&
        predates(offer->changed, there.st_ctim))
        same = same_attributes(run->volume, &there, offer, &importer->scratch);
    importer->entries_seen += same > 0;
    buffer_append(&importer->answers, &(uint8_t){same > 0}, 1);
    return same < 0 ? same : buffer_error(&importer->answers);
}

static int answer(struct importer *importer)
{
    run_reply(&importer->run, &(struct import_record){.kind = IMPORT_ANSWER,
                                                      .bytes = buffer_slice(&importer->answers)});
    buffer_clear(&importer->answers);
    return run_send_replies(&importer->run, true);
}

static int take_failure(struct importer *importer, const struct import_record *record)
{
    int err = importer->use == DATA_NOT_EXPECTED ? 0 : drop_file(importer, 0);

    importer->use = DATA_NOT_EXPECTED;
    importer->run.counts.failed++;
    run_note_missing(&importer->run, record->path);
    return err;
}

static int take_left(struct importer *importer, const struct import_record *record)
{
    int err = S_ISDIR(record->mode) ? flush_if_full(importer) : -EBADMSG;

    return err ? err
               : landing_add(&importer->landing, record, (struct waiting){.state = WAITING_THERE});
}

static int take_record(void *context, const struct import_record *record)
{
    struct importer *importer = context;
    bool is_data = record->kind == IMPORT_DATA || record->kind == IMPORT_END;

    if (record->kind == IMPORT_FAILED)
        return take_failure(importer, record);
    if (is_data != (importer->use != DATA_NOT_EXPECTED))
        return -EBADMSG;
    switch (record->kind) {
    case IMPORT_DATA:
    case IMPORT_END:
        return take_data(importer, record);
    case IMPORT_ENTRY:
    case IMPORT_LINK:
        return take_entry(importer, record);
    case IMPORT_OFFER:
        return take_offer(importer, record);
    case IMPORT_ASK:
        return answer(importer);
    case IMPORT_LEFT:
        return take_left(importer, record);
    default:
        return -EBADMSG;
    }
}

static int show_progress(const void *context)
{
    const struct importer *importer = context;

    return progress_update(importer->run.request->progress, "importing", importer->entries_seen,
                           importer->run.task.result->bytes_in);
}

static int take_all(struct importer *importer, bool is_empty)
{
    struct import_run *run = &importer->run;
    const struct supply *supply = run->request->supply;
    struct slice piece = {0};

    run_reply(run, &(struct import_record){.kind = IMPORT_BEGIN,
                                           .number = !is_empty && !run->confirms &&
                                                     run->rule != REPLACE_ALL});
    int err = run_send_replies(run, true);

    while (!err && !(err = supply->read(supply->context, &piece)) && piece.size) {
        err = import_records_each(piece, take_record, importer);
        if (!err)
            err = run_send_replies(run, true);
        if (!err)
            err = show_progress(importer);
    }
    if (!err)
        err =
            importer->use == DATA_NOT_EXPECTED ? landing_flush(run, &importer->landing) : -EBADMSG;
    return err;
}

static int open_intake(struct importer *importer, const struct pack_job *seal)
{
    struct import_run *run = &importer->run;
    const struct ruling *ruling = NULL;
    struct pack_order order = {0};
    int err = task_find_ruling(&run->task, run->root, &ruling);

    if (err)
        return err;
    pack_order_follow(&order, &run->task, ruling);
    if (seal->archive)
        pack_order_archive(&order, &run->task, ruling, run->root, 0);
    order.style.level = seal->level ? seal->level : order.style.level;
    order.style.poll = show_progress;
    order.style.poll_context = importer;
    return intake_open(&run->task, &order, &run->intake);
}

static int find_root(struct import_run *run, struct stat *root)
{
    struct request *request = run->request;
    struct buffer path = {0};
    int err = inner_path_of_request(request, &path);

    if (!err)
        err = directories_make_root(run, (const char *)path.data);
    buffer_free(&path);
    if (err == -ENOTDIR || err == -EPERM) {
        problem_set(request->problem, err, "cannot import into '%s': %s", request->path,
                    err == -EPERM ? "it is in an archived tree" : "it is not a directory");
        problem_hint(request->problem, err == -EPERM ? "lift the seal with 'balefs unarchive'"
                                                     : "name a directory, which need not exist");
    }
    return err ? err : volume_getattr(run->volume, run->root, root);
}

static int import(struct importer *importer, const struct pack_job *seal)
{
    struct import_run *run = &importer->run;
    struct recording recording = {.instant = {.facts = {.action = INSTANT_IMPORT}}};
    struct stat root;

    mutex_lock(&run->volume->lock);
    run->first_inode = run->volume->meta->totals.next_inode;
    mutex_unlock(&run->volume->lock);
    run->started = run->volume->config.clock();
    int err = find_root(run, &root);

    if (err)
        return err;
    instant_add_inode(&recording.instant, run->volume, run->root);
    err = recording_begin(&recording, &run->task);
    if (!err)
        err = open_intake(importer, seal);
    if (!err)
        err = take_all(importer, !root.st_size);
    landing_free(run, &importer->landing);
    intake_close(run->intake);
    err = recording_end(&recording, &run->task, err);
    return err ? err : volume_sync(run->volume);
}

static void set_result(const struct import_run *run, const struct pack_result *packed, bool sealed)
{
    json_t **result = &run->request->result;

    field_set_text(result, "path", run->request->path);
    field_set_text(result, "store", volume_path(run->volume));
    FIELD_COPY_COUNT(result, packed, files);
    FIELD_COPY_COUNT(result, &run->counts, directories);
    FIELD_COPY_COUNT(result, packed, bytes_in);
    FIELD_COPY_COUNT(result, packed, bytes_out);
    FIELD_COPY_COUNT(result, packed, bytes_shared);
    FIELD_COPY_COUNT(result, packed, segments_written);
    FIELD_COPY_COUNT(result, &run->counts, unchanged);
    FIELD_COPY_COUNT(result, &run->counts, replaced);
    FIELD_COPY_COUNT(result, &run->counts, conflicts);
    FIELD_COPY_COUNT(result, &run->counts, failed);
    field_set_flag(result, "archived", sealed);
}

int importer_serve(struct request *request)
{
    const json_t *fields = request->fields;
    struct compactor *compactor = request->service->compactor;
    struct importer importer = {.run = {.request = request,
                                        .volume = request->service->volume,
                                        .rule = field_flag(fields, "overwrite") ? REPLACE_ALL
                                                : field_flag(fields, "update")  ? REPLACE_OLDER
                                                                                : REPLACE_NOTHING,
                                        .confirms = field_flag(fields, "confirm"),
                                        .uid = (uint32_t)field_count(fields, "uid"),
                                        .gid = (uint32_t)field_count(fields, "gid")}};
    struct import_run *run = &importer.run;
    struct pack_job seal = {.archive = field_flag(fields, "archive"),
                            .level = (int)min_u64(field_count(fields, "level"), LEVEL_MAX),
                            .trees = &run->root,
                            .tree_count = 1};
    struct pack_result packed = {0};
    int err = request->supply ? request_need_writable(request) : -EBADMSG;

    if (err)
        return err;
    err = task_open(&run->task, compactor, true, request->progress, &packed);
    err = task_close(&run->task, err ? err : import(&importer, &seal));
    compactor_wake(compactor);
    /* A seal would stand in the way of the run that finishes the job. */
    seal.archive &= !run->counts.conflicts && !run->counts.failed;
    if (!err && seal.archive)
        err = compactor_run(compactor, &seal, request->progress, &(struct pack_result){0});
    set_result(run, &packed, seal.archive);
    buffer_free(&importer.directories.last_path);
    buffer_free(&importer.directories.scratch);
    id_map_free(&importer.directories.awaited);
    buffer_free(&importer.answers);
    buffer_free(&importer.scratch);
    buffer_free(&importer.path);
    buffer_free(&run->replies);
    id_map_free(&run->missing);
    return err;
}
