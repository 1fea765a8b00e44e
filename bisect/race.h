/* Finding a race between streams, from a replay that waited for each launch and one that did not. */
#ifndef ST_RACE_H
#define ST_RACE_H

#include "bisect/verdict.h"

bool st_has_several_streams(const st_log *log);

/* False if no event read something else for want of waiting for another stream. */
bool st_find_race(const st_log *blocking, const st_log *on_stream, st_finding *finding);

#endif
