/* base/guard.h: surviving a fault in a mapped file.
 *
 * A page that the disk cannot read or find room for raises SIGBUS. And LMDB trusts its pages, so a
 * damaged one sends it to a wild address or into an assertion. Inside guard_run() each of these
 * becomes an error.
 */
#ifndef BALEFS_BASE_GUARD_H
#define BALEFS_BASE_GUARD_H

/* Takes over the fault signals. A fault outside guard_run() still goes where it went before. */
void guard_install(void);

/* Returns what work() does, or -EUCLEAN if it faulted. Whatever work() held then is leaked, so it
 * must take no lock. */
int guard_run(int (*work)(void *context), void *context);

/* Leaves the innermost guard_run() as a fault would. Returns if there is none. */
void guard_escape(void);

#endif
