/* What a baseline keeps of a run's records. docs/nightly.md says it in words. */
#ifndef ST_DISTIL_H
#define ST_DISTIL_H

#include "nightly/run.h"

/* Writes the steps before the limit, or with 0 all, as a finished trace at `path`, which is new. */
bool st_distil(st_run *run, int64_t step_limit, const char *path, st_error *error);

#endif
