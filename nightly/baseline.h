/* Making a baseline out of a run. */
#ifndef ST_NIGHTLY_BASELINE_H
#define ST_NIGHTLY_BASELINE_H

#include "nightly/run.h"

/* Before the job runs: `path` must be new or empty, or with `replaces` a baseline, in a place that can be
 * written. */
bool st_baseline_may_write(const char *path, bool replaces, st_error *error);

typedef struct {
    int64_t steps;
    uint64_t bytes;
    char *refusal; /* why the run is not fit to be a baseline, in which case nothing was written; or NULL */
} st_baseline_result;

/* Keeps the run's first `steps` steps, or with 0 all. The baseline appears whole or not at all. */
bool st_baseline_write(st_baseline_result *result, st_run *run, int64_t steps, const char *path,
                       bool replaces, st_error *error);

#endif
