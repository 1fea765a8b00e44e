/* Runs a job against a baseline, and says why they part. */
#ifndef ST_CHECK_H
#define ST_CHECK_H

#include "nightly/ruling.h"

typedef struct {
    const char *good;
    char *const *command;
    const char *output;        /* where the new run's trace is kept, or NULL */
    const char *build, *links; /* for a rebuild's worktree, or NULL */
    st_replay_options replay;
    double hang_timeout;
    bool accepts, rebuilds;
} st_check_order;

typedef struct {
    st_ruling ruling;
    st_commit commit; /* the baseline's */
    bool is_dirty, is_deterministic, was_rebuilt, was_accepted;
} st_check_result;

/* `result` starts zeroed. Free its ruling even if this fails. */
bool st_check_job(st_check_result *result, const st_check_order *order, st_error *error);

#endif
