/* Work that a job does without logging anything: writing a checkpoint, or loading at its start. */
#ifndef ST_ACTIVITY_H
#define ST_ACTIVITY_H

#include "base/map.h"
#include "capture/recorder/family.h"

/* A zeroed one has no earlier reading. */
typedef struct {
    st_map counters; /* at the last reading, by process and kind, or by file */
    double time;
    uint64_t most_memory;
} st_activity;

/* Whether the job has written files since the last reading, or while `starting` has read them or grown. */
bool st_activity_seen(st_activity *activity, const st_family *family, bool starting, double now);

void st_activity_forget(st_activity *activity);

#endif
