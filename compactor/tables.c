#include "compactor/tables.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "fs/entries.h"

enum { METADATA_NAMES_READ = 4096, ALIKE_NAMES_READ = 128 };

/* Returns 1 with *inode set if there is such a subdirectory. */
static int find_directory(struct meta *meta, uint64_t parent, const char *name, uint64_t *inode)
{
    struct name_entry entry;
    int err = name_get(meta, parent, name, &entry);

    if (err)
        return err == -ENOENT ? 0 : err;
    *inode = entry.inode;
    return S_ISDIR(entry.type) || S_ISLNK(entry.type);
}

/* Iceberg's names are like 00001-UUID.metadata.json, v1.gz.metadata.json or v1.metadata.json.gz. */
static int has_iceberg_metadata(struct meta *meta, uint64_t parent)
{
    static const char *const starts[] = {"", "v"};
    uint64_t directory = 0;
    int found = find_directory(meta, parent, "metadata", &directory);

    for (size_t i = 0; found > 0 && i < COUNT_OF(starts); i++) {
        char name[NAME_MAX + 1];
        struct name_entry entry;
        int err = 0;

        text_format(name, sizeof name, "%s", starts[i]);
        for (size_t read = 0; !err && !strstr(name, ".metadata.json"); read++) {
            if (read == METADATA_NAMES_READ)
                return 1; /* too many to be sure, and sparing is the safe mistake */
            err = name_next(meta, directory, name, &entry);
        }
        if (err != -ENOENT)
            return err ? err : 1;
    }
    return found < 0 ? found : 0;
}

int find_table_kind(struct meta *meta, uint64_t directory, const char **kind)
{
    static const char *const signs[][3] = {
        {"a Delta table", "_delta_log", NULL},
        {"a Hudi table", ".hoodie", NULL},
        {"a Spark streaming sink with _spark_metadata", "_spark_metadata", NULL},
        {"a streaming checkpoint", "offsets", "commits"},
        {"a Paimon table", "snapshot", "manifest"},
    };
    int found = has_iceberg_metadata(meta, directory);

    *kind = "an Iceberg table";
    for (size_t i = 0; !found && i < COUNT_OF(signs); i++) {
        uint64_t inode;

        *kind = signs[i][0];
        found = find_directory(meta, directory, signs[i][1], &inode);
        if (found > 0 && signs[i][2])
            found = find_directory(meta, directory, signs[i][2], &inode);
    }
    return found;
}

int is_table_root(struct meta *meta, uint64_t directory)
{
    const char *kind;

    return find_table_kind(meta, directory, &kind);
}

int has_directory_like(struct meta *meta, uint64_t directory, const char *prefix, size_t digits)
{
    char name[NAME_MAX + 1];
    size_t size = strlen(text_format(name, sizeof name, "%s", prefix));
    struct name_entry entry;
    int err = name_get(meta, directory, name, &entry);

    if (err == -ENOENT)
        err = name_next(meta, directory, name, &entry);
    for (size_t read = 0; !err && read < ALIKE_NAMES_READ && !strncmp(name, prefix, size); read++) {
        if (S_ISDIR(entry.type) && strspn(name + size, "0123456789") >= digits)
            return 1;
        err = name_next(meta, directory, name, &entry);
    }
    return err == -ENOENT ? 0 : err;
}

int has_running_job(struct meta *meta, uint64_t directory)
{
    static const char *const prefixes[] = {"_temporary", ".spark-staging", ".hive-staging"};
    int found = 0;

    for (size_t i = 0; !found && i < COUNT_OF(prefixes); i++)
        found = has_directory_like(meta, directory, prefixes[i], 0);
    return found;
}

int find_commit_marker(struct volume *volume, uint64_t directory, const char *name, uint64_t top,
                       uint64_t *landed)
{
    struct inode at = {.parent = directory};
    int result = 0;

    *landed = 0;
    for (uint64_t steps = 0; !result && steps <= volume->meta->totals.directories; steps++) {
        struct inode marker;

        result = inode_get(volume->meta, at.parent, &at);
        if (!result)
            result = has_running_job(volume->meta, at.number);
        if (result || !name[0])
            break;
        result = entry_get(volume, at.number, name, &marker);
        if (!result)
            *landed = max_u64(timespec_to_nanoseconds(marker.ctime), 1);
        if (!result || at.number == VOLUME_ROOT || at.number == top)
            return result == -ENOENT ? 0 : result;
        result = result == -ENOENT ? 0 : result;
    }
    return result == -ESTALE ? 1 : result;
}

bool name_is_passed_over(const char *name, bool is_directory)
{
    const char *ending = strrchr(name, '.');

    if (name_is_hidden(name) && !(is_directory && name[0] == '_' && strchr(name, '=')))
        return true;
    return ending && (strcmp(ending, ".tmp") == 0 || strcmp(ending, "._COPYING_") == 0 ||
                      strstr(name, ".inprogress"));
}
