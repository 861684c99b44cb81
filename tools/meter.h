/* tools/meter.h: the line that says how far long work has come, how fast it goes and how long it
 * has left. Pure: it is given the time, in nanoseconds. */
#ifndef BALEFS_TOOLS_METER_H
#define BALEFS_TOOLS_METER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { METER_MAX_STAGES = 16, METER_NAME_SIZE = 24 };

struct amount {
    uint64_t files;
    uint64_t bytes;
};

struct meter_stage {
    char name[METER_NAME_SIZE];
    struct amount goal;
    struct amount done;
    uint64_t furthest; /* towards the goal; work that counts from 0 again is other work */
    bool has_begun;
    struct amount first; /* the rate is measured from this reading */
    uint64_t first_time;
};

/* Set started and zero the rest. */
struct meter {
    uint64_t started;
    struct meter_stage stages[METER_MAX_STAGES]; /* the latest; they may take turns */
    size_t stages_added;
    size_t current;
};

void meter_expect(struct meter *meter, const char *stage, struct amount goal);
void meter_note(struct meter *meter, const char *stage, struct amount done, uint64_t now);

struct meter_line {
    char text[192];
};

/* "packing: 1,200 files, 40 MiB, 20 MiB/s, 25%, 6s left"; with no goal it ends in "2s so far". */
struct meter_line meter_describe(const struct meter *meter, uint64_t now);

#endif
