/* balefs import: a directory, a tar, a zip or a Hadoop archive, straight into segments. */
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/setting.h"
#include "base/text.h"
#include "compactor/packer.h"
#include "tools/cli.h"
#include "tools/command.h"
#include "tools/control/client.h"
#include "tools/import/estimate.h"
#include "tools/import/feeder.h"
#include "tools/import/importer.h"
#include "tools/import/open_source.h"
#include "tools/import/remover.h"
#include "tools/path.h"
#include "tools/summary.h"

struct import {
    const struct arguments *arguments;
    uint64_t level;
    struct target target;
    struct opened_source opened;
    const struct progress *progress;
    struct sink sink;
    struct feeder *feeder;
    struct remover remover;
};

static int take_reply(void *context, const struct import_record *reply)
{
    struct import *import = context;

    switch (reply->kind) {
    case IMPORT_BEGIN:
        import->sink.takes_offers = reply->number;
        return 0;
    case IMPORT_ANSWER:
        return feeder_answer(import->feeder, reply->bytes);
    case IMPORT_REFUSED:
        report("cannot import '%s': %.*s", import_shown_path(reply->path), (int)reply->bytes.size,
               reply->bytes.data);
        return 0;
    case IMPORT_SAFE:
        return import->sink.wants_left ? remover_take(&import->remover, reply) : -EBADMSG;
    default:
        return -EBADMSG;
    }
}

static int take_replies(void *context, struct slice piece)
{
    return import_records_each(piece, take_reply, context);
}

static int read_source(void *context, struct slice *piece)
{
    struct import *import = context;
    int err = feeder_read(import->feeder, piece);

    sink_show_goal(&import->sink, import->progress, IMPORT_STAGE);
    return err;
}

/* Many filesystems hand out freed blocks only once the removal is durable. */
static int await_freed_space(void *context)
{
    (void)syncfs(((struct import *)context)->opened.fd); /* or the space comes a little later */
    return 0;
}

static void print_imported(const json_t *result)
{
    cli_print("imported %s and %s: %s into %s in %s",
              summary_counted(result, "files", "file", "files").text,
              summary_counted(result, "directories", "directory", "directories").text,
              summary_size(result, "bytes_in").text, summary_size(result, "bytes_out").text,
              summary_counted(result, "segments_written", "segment", "segments").text);
    if (field_count(result, "unchanged"))
        cli_print("%s there already",
                  summary_counted(result, "unchanged", "file was", "files were").text);
    if (field_count(result, "replaced"))
        cli_print("replaced %s", summary_counted(result, "replaced", "file", "files").text);
    if (field_count(result, "removed"))
        cli_print("removed %s from the source",
                  summary_counted(result, "removed", "file", "files").text);
    if (field_flag(result, "archived"))
        cli_print("sealed the tree");
}

static int judge_imported(const json_t *result)
{
    if (field_count(result, "conflicts")) {
        cli_error("%s already, and left as before",
                  summary_counted(result, "conflicts", "name exists", "names exist").text);
        cli_hint("--update replaces what the source has changed since, and --overwrite all that "
                 "differs");
    }
    if (field_count(result, "failed")) {
        cli_error("%s not be imported",
                  summary_counted(result, "failed", "entry could", "entries could").text);
        cli_hint("the rest %s; mend the source, then run the command again",
                 field_flag(result, "dry_run") ? "would be" : "is in the store");
    }
    if (field_count(result, "kept")) {
        cli_error("%s copied, but not removed",
                  summary_counted(result, "kept", "file was", "files were").text);
        cli_hint("stop what writes to the source, then run the command again with --update");
    }
    return field_count(result, "conflicts") || field_count(result, "failed") ||
                   field_count(result, "kept")
               ? EXIT_FAILURE
               : EXIT_SUCCESS;
}

static json_t *request_fields(const struct import *import)
{
    const char *const flags[] = {"update", "overwrite", "archive"};
    json_t *fields = json_object();

    for (size_t i = 0; i < COUNT_OF(flags); i++)
        field_set_flag(&fields, flags[i], arguments_has(import->arguments, flags[i]));
    field_set_flag(&fields, "confirm", import->sink.wants_left);
    field_set_count(&fields, "level", import->level);
    field_set_count(&fields, "uid", geteuid());
    field_set_count(&fields, "gid", getegid());
    return fields;
}

static int call_store(struct import *import, json_t **result, struct problem *problem)
{
    import->feeder = feeder_new(import->opened.source, &import->sink);
    if (!import->feeder)
        return problem_set(problem, -ENOMEM, "out of memory");
    import->sink.wants_left = arguments_has(import->arguments, "remove-source");
    import->remover.root = import->opened.fd;
    struct call call = {.command = "import",
                        .fields = request_fields(import),
                        .changes_store = true,
                        .creates_store = true,
                        .stream = &(struct stream){take_replies, import},
                        .supply = &(struct supply){read_source, await_freed_space, import}};
    int err = client_call(&import->target, &call, result, problem);

    feeder_free(import->feeder);
    remover_finish(&import->remover, !err);
    if (err == -ENOSPC)
        problem_hint(problem, "what was imported stays; make room, or see --remove-source, then "
                              "run the command again");
    if (err)
        return err;
    field_set_count(result, "unchanged",
                    field_count(*result, "unchanged") + import->sink.unchanged);
    FIELD_COPY_COUNT(result, &import->remover, removed);
    FIELD_COPY_COUNT(result, &import->remover, kept);
    return 0;
}

static void print_estimate(const json_t *result)
{
    cli_print("would import %s and %s: %s into about %s, and at most %s of metadata",
              summary_counted(result, "files", "file", "files").text,
              summary_counted(result, "directories", "directory", "directories").text,
              summary_size(result, "bytes_in").text, summary_size(result, "bytes_out").text,
              summary_size(result, "metadata_bytes").text);
    cli_print("at its peak that needs about %s of free space, and the disk has %s: it %s",
              summary_size(result, "peak_bytes").text, summary_size(result, "available_bytes").text,
              field_flag(result, "fits") ? "fits" : "does not fit");
}

static int measure_disk(const struct import *import, struct import_estimate *estimate)
{
    char directory[PATH_MAX];
    char reserve[PATH_MAX + sizeof RESERVE_PATH];
    struct statvfs disk;
    struct stat st;

    text_format(directory, sizeof directory, "%s", import->opened.store);
    int err = access(directory, F_OK)
                  ? path_split(import->opened.store, directory, (char[NAME_MAX + 1]){0})
                  : 0;

    if (err || statvfs(directory, &disk) || stat(directory, &st))
        return err ? err : -errno;
    uint64_t size = disk.f_blocks * disk.f_frsize;
    bool has_reserve = !access(
        text_format(reserve, sizeof reserve, "%s/" RESERVE_PATH, import->opened.store), F_OK);

    estimate->available_bytes = disk.f_bavail * disk.f_frsize;
    estimate->held_back = space_margin(size) + (has_reserve ? 0 : space_reserve_size(size));
    estimate->segment_size = min_u64(estimate->segment_size, size / 16);
    estimate->frees_source =
        arguments_has(import->arguments, "remove-source") && st.st_dev == import->opened.device;
    return 0;
}

static int rehearse(struct import *import, json_t **result, struct problem *problem)
{
    const struct policy policy = policy_defaults();
    bool seals = arguments_has(import->arguments, "archive");
    struct import_estimate estimate = {.level = import->level ? (int)import->level
                                                : seals       ? policy.archive_level
                                                              : policy.level,
                                       .block_size = seals ? ARCHIVE_BLOCK_SIZE : policy.block_size,
                                       .segment_size = policy.segment_size,
                                       .progress = import->progress};
    int err = measure_disk(import, &estimate);

    if (!err)
        err = import_estimate(import->opened.source, &import->sink, &estimate);
    if (err)
        return problem_set(problem, err, "cannot estimate for the store '%s': %s",
                           import->target.store, strerror(-err));
    *result = json_object();
    field_set_text(result, "path", import->target.typed);
    field_set_text(result, "store", import->opened.store);
    FIELD_COPY_COUNT(result, &estimate, files);
    FIELD_COPY_COUNT(result, &estimate, directories);
    FIELD_COPY_COUNT(result, &estimate, bytes_in);
    FIELD_COPY_COUNT(result, &estimate, bytes_out);
    FIELD_COPY_COUNT(result, &estimate, metadata_bytes);
    FIELD_COPY_COUNT(result, &estimate, peak_bytes);
    FIELD_COPY_COUNT(result, &estimate, available_bytes);
    FIELD_COPY_COUNT(result, &estimate, failed);
    field_set_flag(result, "fits", estimate.peak_bytes <= estimate.available_bytes);
    return 0;
}

static int read_options(struct import *import, struct problem *problem)
{
    static const struct setting level_setting = {"--level", SETTING_COUNT, LEVEL_MIN, LEVEL_MAX};
    const char *level = arguments_value(import->arguments, "level", 0);
    const char *format = arguments_value(import->arguments, "format", 0);

    import->sink.takes_ownership = arguments_has(import->arguments, "no-same-owner");
    import->opened.format = !format                  ? SOURCE_ANY
                            : !strcmp(format, "dir") ? SOURCE_DIRECTORY
                            : !strcmp(format, "har") ? SOURCE_HAR
                                                     : SOURCE_ARCHIVE;
    if (import->opened.format == SOURCE_ARCHIVE && strcmp(format, "tar") != 0 &&
        strcmp(format, "zip") != 0)
        return problem_set(problem, -EINVAL, "--format is dir, tar, zip or har, not '%s'", format);
    return level ? setting_parse(&level_setting, level, &import->level, problem) : 0;
}

static int import_and_report(struct import *import)
{
    const struct arguments *arguments = import->arguments;
    bool is_dry = arguments_has(arguments, "dry-run");
    struct call report = {.print = is_dry ? print_estimate : print_imported,
                          .judge = judge_imported};
    struct problem problem;
    json_t *result = NULL;

    if (arguments_has(arguments, "remove-source") && import->opened.format != SOURCE_DIRECTORY) {
        cli_error("--remove-source is for a directory, and '%s' is an archive",
                  import->opened.typed);
        cli_hint("import it, then remove it yourself");
        return EXIT_USAGE;
    }
    import->progress = cli_progress();
    import->sink.wants_goal = progress_wants_goals(import->progress);
    if ((is_dry ? rehearse : call_store)(import, &result, &problem))
        return cli_fail(&problem);
    field_set_text(&result, "source", import->opened.typed);
    field_set_flag(&result, "dry_run", is_dry);
    int status = result ? client_report(arguments, &report, result)
                        : cli_fail(&(struct problem){"out of memory", ""});

    json_decref(result);
    return status;
}

static int run_import(const struct arguments *arguments)
{
    struct import import = {.arguments = arguments, .opened = {.typed = arguments->operands[0]}};
    struct problem problem;

    if (read_options(&import, &problem))
        return cli_refuse(&problem);
    if (target_find_or_plan(arguments->operands[1], &import.target, &problem))
        return cli_fail(&problem);
    int status = source_open(&import.opened, &import.target, &problem) ? cli_fail(&problem)
                                                                       : import_and_report(&import);

    source_close(&import.opened);
    buffer_free(&import.sink.piece);
    return status;
}

const struct command import_command = {
    .name = "import",
    .summary = "bring in a directory, a tar, a zip or a Hadoop archive",
    .details =
        "Writes the contents of SOURCE straight into segments, as the directory PATH. SOURCE is\n"
        "a directory, a tar (plain or compressed; - is standard input), a zip or a .har. PATH,\n"
        "and its store, are made if need be. A file appears only once it is whole, nothing is\n"
        "overwritten unless an option says so, and an import that was cut short is finished by\n"
        "running it again.\n",
    .example = "balefs import /data/clicks /srv/events.store:/clicks --remove-source --dry-run",
    .syntax.operands = {"SOURCE", "PATH"},
    .syntax.options =
        {
            {.name = "archive", .help = "pack at the archive level, and seal the result"},
            {.name = "level",
             .value_name = "N",
             .help = "zstd's level, from 1 to 19 (the policy's)"},
            {.name = "update", .help = "replace files that have changed in the source"},
            {.name = "overwrite", .help = "replace every file that differs, even a newer one"},
            {.name = "remove-source",
             .help = "delete each file once its copy is durable and verified"},
            {.name = "dry-run", .help = "change nothing, and estimate the space that it needs"},
            {.name = "no-same-owner", .help = "make everything yours"},
            {.name = "format",
             .value_name = "NAME",
             .help = "dir, tar, zip or har (what SOURCE looks like)"},
            JSON_OPTION,
        },
    .run = run_import,
    .serve = importer_serve,
};
