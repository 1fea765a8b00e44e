/* Where two runs part, if one of them cannot be replayed and has only the events that it stored. */
#ifndef ST_STORED_H
#define ST_STORED_H

#include "bisect/difference.h"

/* As st_bisect_two. Where a baseline lacks the step's events, the finding is that of st_finding_of_parting.
 */
bool st_bisect_stored(st_verdict *verdict, st_trace *good, st_trace *bad, const st_replay_options *options,
                      st_error *error);

bool st_has_stored_events(const st_trace *trace, int64_t step);

/* What the records alone say, which accuses no operator. */
st_finding st_finding_of_parting(const st_difference *difference, const st_trace *bad);

#endif
