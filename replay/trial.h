/* One run of the job's ranks under a plan, isolated from the user's files. */
#ifndef ST_TRIAL_H
#define ST_TRIAL_H

#include "replay/plan.h"

typedef struct {
    st_log log;
    int wait_status;
    st_strings output;   /* the last lines that it printed */
    st_mapping payloads; /* see ST_ENV_PAYLOADS */
} st_rank_trial;

typedef struct {
    ST_ARRAY(st_rank_trial) ranks; /* in the plan's order */
    st_strings refused;            /* connections that isolation stopped */
    st_strings hidden;             /* a later checkpoint that the job did not get to see, if there is one */
    bool timed_out;
    bool stalled; /* it was ended for a silence as long as the recorded hang's */
} st_trial;

typedef struct {
    bool hashed, jump, deterministic;
    bool sees_later; /* checkpoints from after the recording began are not hidden */
} st_trial_kind;

/* Free the trial even if this fails. */
bool st_trial_run(st_trial *trial, const st_plan *plan, const st_request *request, st_trial_kind kind,
                  st_error *error);

/* Whether a rank ended before it called its model, though it did so in the recording. */
bool st_trial_never_trained(const st_trial *trial, const st_plan *plan);

void st_trial_free(st_trial *trial);

#endif
