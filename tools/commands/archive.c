/* balefs archive: seals trees, and packs each into segments of its own. */
#include "base/setting.h"
#include "tools/cli.h"
#include "tools/command.h"
#include "tools/commands/job.h"

static const struct setting level_setting = {"--level", SETTING_COUNT, LEVEL_MIN, LEVEL_MAX};

static int serve_archive(struct request *request)
{
    uint64_t level = field_count(request->fields, "level");

    if (level > level_setting.most)
        return -EINVAL;
    return job_serve(request, (struct pack_job){.archive = true, .level = (int)level});
}

static int run_archive(const struct arguments *arguments)
{
    uint64_t level = 0;
    struct problem problem;

    if (arguments_number(arguments, &level_setting, &level, &problem))
        return cli_refuse(&problem);
    json_t *fields = json_object();

    field_set_count(&fields, "level", level);
    return job_command(arguments, "archive", fields);
}

const struct command archive_command = {
    .name = "archive",
    .summary = "pack a tree tightly, and seal it read-only",
    .details = "Packs the directory PATH into segments of its own at a high level, and seals it:\n"
               "it reads as before, and refuses every change until it is unarchived. Of several\n"
               "options that choose partitions, all must hold.\n",
    .example = "balefs archive /srv/events/clicks --partition dt=2020-12-24,hr=12",
    .syntax.operands = {"PATH"},
    .syntax.options =
        {
            {.name = "level",
             .value_name = "N",
             .help = "zstd's level, from 1 to 19 (the policy's archive_level)"},
            JOB_OPTIONS,
        },
    .run = run_archive,
    .serve = serve_archive,
};
