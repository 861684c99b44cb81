/* compactor/tables.h: telling, from the names in a directory, what an engine is doing there. */
#ifndef BALEFS_COMPACTOR_TABLES_H
#define BALEFS_COMPACTOR_TABLES_H

#include "fs/core.h"

/* These need the volume's lock, and return 1, 0 or a negative errno. */

/* It is the root of a table whose own metadata lists its files, so that an old file may be in use:
 * Iceberg, Delta, Hudi, Paimon, or Spark's streaming output or checkpoint. */
int is_table_root(struct meta *meta, uint64_t directory);

/* The same, and sets *kind to words such as "a Delta table". */
int find_table_kind(struct meta *meta, uint64_t directory, const char **kind);

/* It has a subdirectory whose name starts with the prefix and at least that many digits. Only the
 * first 128 names with the prefix are read. */
int has_directory_like(struct meta *meta, uint64_t directory, const char *prefix, size_t digits);

/* A Hadoop or Spark job has work there that it has not committed. */
int has_running_job(struct meta *meta, uint64_t directory);

/* Sets *landed to the ctime of the nearest marker from a directory up to `top`, or to 0. The name
 * may be empty. Returns 1 if a job is running on the way there. */
int find_commit_marker(struct volume *volume, uint64_t directory, const char *name, uint64_t top,
                       uint64_t *landed);

/* As Hadoop, Spark and Hive see it. */
static inline bool name_is_hidden(const char *name)
{
    return name[0] == '.' || name[0] == '_';
}

/* A reader of records passes it over: it is hidden, or Flink, Flume or `hadoop fs -put` is still
 * writing it. A partition's column may start with an underscore. */
bool name_is_passed_over(const char *name, bool is_directory);

#endif
