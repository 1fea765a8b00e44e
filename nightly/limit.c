#include "nightly/limit.h"

#include "base/array.h"

#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>

static const struct timeval reminder = {.tv_usec = 100000};
static volatile sig_atomic_t first_signal;

/* A replay ends its trial at SIGTERM, and knows nothing of limits. */
static void notice(int number)
{
    if (!first_signal) {
        first_signal = number;
        setitimer(ITIMER_REAL, &(struct itimerval){reminder, reminder}, NULL);
    }
    if (number == SIGALRM)
        raise(SIGTERM);
}

void st_limit_begin(double seconds)
{
    const int signals[] = {SIGALRM, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t i = 0; i < ST_COUNT(signals); i++) {
        struct sigaction before;
        sigaction(signals[i], NULL, &before);
        if (before.sa_handler != SIG_IGN || signals[i] == SIGALRM || signals[i] == SIGTERM)
            sigaction(signals[i], &(struct sigaction){.sa_handler = notice, .sa_flags = SA_RESTART}, NULL);
    }
    signal(SIGCHLD, SIG_DFL);
    int64_t microseconds = (int64_t)ceil(seconds * 1e6);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {microseconds / 1000000, microseconds % 1000000}},
              NULL);
}

bool st_limit_is_reached(void)
{
    return first_signal != 0;
}

void st_limit_end(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    if (first_signal && first_signal != SIGALRM) {
        signal(first_signal, SIG_DFL);
        raise(first_signal);
    }
}
