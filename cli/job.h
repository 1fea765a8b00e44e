/* Running the user's command under record, as if steptrace were not in between. */
#ifndef ST_CLI_JOB_H
#define ST_CLI_JOB_H

#include "base/error.h"

#include <stdint.h>

/* 0 if execvp would find the program, and otherwise the exit status that a shell would give. */
int st_job_check(const char *program, st_error *error);

/* Calls `prepare` in the child, runs the command, passes signals on to it, and returns its wait status. Sets
 * `interrupted` to the time when it was asked to end, or to 0. */
int st_job_run(char **command, void (*prepare)(const void *), const void *argument, int64_t *interrupted);

#endif
