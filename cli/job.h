/* Running the user's command under record, as if steptrace were not in between. */
#ifndef ST_CLI_JOB_H
#define ST_CLI_JOB_H

#include "base/error.h"

#include <signal.h>
#include <stdint.h>

typedef struct {
    sigset_t mask; /* as the caller left it */
    int wait_status;
    int64_t interrupted; /* the time when it was asked to end, or 0 */
    bool had_ctrl_c;
} st_job;

/* 0 if execvp would find the program, and otherwise the exit status that a shell would give. */
int st_job_check(const char *program, st_error *error);

/* From here on no signal ends this process: it waits for the job, or until the trace is finished. */
void st_job_hold_signals(st_job *job);

/* Calls `prepare`, if given, in the child, runs the command, and passes signals on to it until it ends. */
void st_job_run(st_job *job, char **command, void (*prepare)(const void *), const void *argument);

/* As a shell reports it. Does not return if Ctrl-C killed the job, since a script stops only if it kills this
 * process too. */
int st_job_exit_status(const st_job *job);

#endif
