/* compactor/tidy.h: carrying out the planner's actions. The caller holds work_lock. */
#ifndef BALEFS_COMPACTOR_TIDY_H
#define BALEFS_COMPACTOR_TIDY_H

#include "compactor/context.h"

/* After a clean() that came to clean_err: does the one most urgent thing. Returns 1 if there was
 * one. */
int tidy_once(struct task *task, int clean_err, bool may_scrub);

/* Until nothing is due but scrubs, or busy writers have kept it going for long. Leaves no unused
 * log file behind, and everything checkpointed. */
int tidy_thoroughly(const struct task *task);

#endif
