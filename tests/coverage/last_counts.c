/* Linked into the command for `make coverage`. A process that is killed loses its counts, so there
 * the tests kill a daemon with SIGUSR2, which saves them first. */
#include <signal.h>
#include <stdlib.h>

void save_counts(void) __asm__("__gcov_dump");

/* A daemon takes signals on its main thread, which only waits. */
static void save_and_die(int number)
{
    (void)number;
    save_counts(); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    (void)raise(SIGKILL);
}

__attribute__((constructor)) static void catch_signal(void)
{
    if (signal(SIGUSR2, save_and_die) == SIG_ERR)
        abort();
}
