/* Runs a command without a terminal, under a process that ends all that it started: when the command ends,
 * when asked to, and when steptrace itself is killed. */
#ifndef ST_KEEPER_H
#define ST_KEEPER_H

#include "base/error.h"

#include <sys/types.h>

typedef struct {
    char *const *command;
    const char *directory;         /* in a worktree, or NULL for this one */
    const char *output;            /* a file for all that it prints, or NULL for standard error */
    void (*prepare)(const void *); /* called between fork and exec, or NULL */
    const void *argument;
} st_kept_command;

typedef struct {
    pid_t id; /* 0 once it has ended */
    int *status;
} st_keeper;

bool st_keeper_start(st_keeper *keeper, const st_kept_command *command, st_error *error);

/* Waits for up to so long, or until the limit is reached. True once the command has ended. */
bool st_keeper_wait(st_keeper *keeper, double seconds);

/* Kills what still runs, and returns the command's wait status. */
int st_keeper_finish(st_keeper *keeper);

#endif
