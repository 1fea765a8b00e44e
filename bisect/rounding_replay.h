/* Tells a wrong kernel from rounding, in a replay of one trace. */
#ifndef ST_ROUNDING_REPLAY_H
#define ST_ROUNDING_REPLAY_H

#include "bisect/verdict.h"

/* After st_replay_run. If the request asks for it, or the replay is not exact and this machine differs from
 * the recording's, fills in `verdict` and points `replay->rounding` at it. It may replay again. */
bool st_examine_replay(st_replay *replay, st_verdict *verdict, st_trace *trace, const st_request *request,
                       st_error *error);

#endif
