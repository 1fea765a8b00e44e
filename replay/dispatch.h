/* The command's side of a trial whose ranks run on the nodes of the user's launcher. */
#ifndef ST_DISPATCH_H
#define ST_DISPATCH_H

#include "replay/processes.h"
#include "replay/trial.h"

typedef struct {
    const st_plan *plan;
    const st_request *request;
    st_trial_kind kind;
    st_supervision supervision;
    st_path scratch;
} st_trial_setup;

/* Sets how the trial and each of its ranks ended, and leaves their files in the scratch directory, as if
 * they had run here. */
bool st_dispatch(st_trial *trial, st_trial_setup *setup, st_error *error);

#endif
