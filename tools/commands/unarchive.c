/* balefs unarchive: lifts seals, or with --to writes plain files elsewhere. */
#include "tools/cli.h"
#include "tools/command.h"
#include "tools/partitions/selection.h"
#include "tools/partitions/selectors.h"
#include "tools/summary.h"
#include "tools/trees/extract.h"
#include "tools/trees/tree_sender.h"

static int lift_seals(struct request *request)
{
    struct selection selection = {0};
    struct pack_result packed = {0};
    int err = request_need_writable(request);

    if (!err)
        err = request_need_directory(request);
    if (!err)
        err = selection_find(request, &selection);
    const uint64_t *trees = BUFFER_ITEMS(&selection.roots, uint64_t);
    size_t count = BUFFER_COUNT(&selection.roots, uint64_t);

    if (!err)
        progress_expect(request->progress, "unsealing",
                        selection_measure(request, trees, count).inodes, 0);
    for (size_t i = 0; i < count && !err; i++)
        err =
            compactor_unarchive(request->service->compactor, trees[i], request->progress, &packed);
    summary_set_packed(request, &packed);
    field_set_count(&request->result, "trees", count);
    selection_free(&selection);
    return err;
}

static int serve_unarchive(struct request *request)
{
    if (!field_flag(request->fields, "extract"))
        return lift_seals(request);
    summary_set_packed(request, &(struct pack_result){0});
    return tree_send(request);
}

static void print_unsealed(const json_t *result)
{
    if (field_count(result, "seals_changed"))
        cli_print("unarchived %s: unsealed %s",
                  summary_counted(result, "trees", "tree", "trees").text,
                  summary_counted(result, "seals_changed", "entry", "entries").text);
    else
        cli_print("nothing was archived there");
}

static int run_unarchive(const struct arguments *arguments)
{
    struct call call = {.command = "unarchive",
                        .fields = json_object(),
                        .changes_store = true,
                        .print = print_unsealed,
                        .judge = summary_judge_packed};
    const char *destination = arguments_value(arguments, "to", 0);
    struct problem problem;

    if (selectors_add_partitions(arguments, &call.fields, &problem)) {
        json_decref(call.fields);
        return cli_refuse(&problem);
    }
    if (!destination)
        return client_run(arguments, &call);
    field_set_flag(&call.fields, "extract", true);
    return extract_run(arguments,
                       &(struct extraction){.command = "unarchive", .destination = destination},
                       call.fields);
}

const struct command unarchive_command = {
    .name = "unarchive",
    .summary = "lift a seal, or write a tree out as plain files",
    .details =
        "Makes the archived directory PATH writable again; its files stay packed.\n"
        "With --to it leaves the store as it is, and copies PATH, archived or not, to DIR,\n"
        "which must be new or empty. DIR gets its name only when the copy is done and synced.\n",
    .example = "balefs unarchive /srv/events/clicks --partition dt=2020-12-24 --to /tmp/clicks",
    .syntax.operands = {"PATH"},
    .syntax.options =
        {
            PARTITION_OPTION,
            {.name = "to", .value_name = "DIR", .help = "write plain files there instead"},
            JSON_OPTION,
        },
    .run = run_unarchive,
    .serve = serve_unarchive,
};
