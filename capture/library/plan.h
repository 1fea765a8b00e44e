/* A replay's place in the recording. The plan holds the origin, then in order the snapshots to
 * restore and the points from the first of them on. */
#ifndef ST_LIBRARY_PLAN_H
#define ST_LIBRARY_PLAN_H

#include "capture/library/session.h"

bool st_plan_load(st_session *session, st_error *error);

/* Adjusts the wishes that hold for any job to this replay. */
uint32_t st_plan_wishes(const st_session *session, uint32_t wishes);

#endif
