/* The signals by which a process's own fault ends it. */
#ifndef ST_CRASHES_H
#define ST_CRASHES_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

bool st_signal_is_crash(int64_t signal);

/* Installs `action` only where the signal would end the process at once, so the job's own handlers stay. */
void st_catch_crashes(const struct sigaction *action);

#endif
