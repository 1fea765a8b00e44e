/* Whether what went wrong in the recorded steps went wrong again. */
#ifndef ST_SYMPTOM_H
#define ST_SYMPTOM_H

#include "replay/replay.h"
#include "replay/trial.h"

st_reproduction st_check_symptom(const st_trace *trace, const st_request *request, const st_plan *plan,
                                 const st_trial *trial);

#endif
