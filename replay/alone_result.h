/* What the trials of a rank that ran alone can show, and what they cannot. */
#ifndef ST_ALONE_RESULT_H
#define ST_ALONE_RESULT_H

#include "replay/replay.h"
#include "replay/trial.h"

/* Cuts the trial's log at its horizon. Fails if it leaves nothing to compare. */
bool st_alone_settle(st_trial *trial, const st_plan *plan, const st_trace *trace, const st_request *request,
                     st_horizon *horizon, st_error *error);

/* Whether the rank ended at a collective that failed, or never finished, when the step was gathered. */
bool st_is_cut_off(const st_log *log);

/* Says in the notes how far the replay went. Fails if stand-ins may be why it does not match. */
bool st_alone_conclude(st_replay *replay, const st_plan *plan, const st_trace *trace,
                       const st_request *request, st_error *error);

#endif
