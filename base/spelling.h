/* base/spelling.h: what to say about a word that is not one of the valid ones. */
#ifndef BALEFS_BASE_SPELLING_H
#define BALEFS_BASE_SPELLING_H

#include <stddef.h>

#include "base/report.h"

/* Set typed and zero the rest, then offer each valid word. */
struct spelling {
    const char *typed;
    const char *closest; /* NULL if none is close */
    size_t distance;
    char offered[640]; /* all of them, with commas */
};

void spelling_offer(struct spelling *spelling, const char *word);

/* Sets the hint to the closest word, if there is one, and to all of them. `plural` says what they
 * are, such as "keys". */
void spelling_hint(const struct spelling *spelling, const char *plural, struct problem *problem);

#endif
