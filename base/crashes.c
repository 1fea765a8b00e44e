#include "base/crashes.h"

#include "base/array.h"

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

bool st_signal_is_crash(int64_t signal)
{
    for (size_t i = 0; i < ST_COUNT(crashes); i++)
        if (signal == crashes[i])
            return true;
    return false;
}

void st_catch_crashes(const struct sigaction *action)
{
    for (size_t i = 0; i < ST_COUNT(crashes); i++) {
        struct sigaction before;
        if (sigaction(crashes[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(crashes[i], action, NULL);
    }
}
