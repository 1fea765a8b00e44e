/* Whether what went wrong in the recorded steps went wrong again. */
#ifndef ST_SYMPTOM_H
#define ST_SYMPTOM_H

#include "replay/replay.h"
#include "replay/trial.h"

st_reproduction st_check_symptom(const st_trace *trace, const st_request *request, const st_plan *plan,
                                 const st_trial *trial);

/* The first point from step `first` on with a loss that is not finite, or a NaN in a weight. NULL if none. */
const st_entry *st_find_non_finite_result(const st_log *log, int64_t first);

#endif
