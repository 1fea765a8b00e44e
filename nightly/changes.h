/* What differs between two runs apart from their results, as far as their records say. */
#ifndef ST_CHANGES_H
#define ST_CHANGES_H

#include "nightly/run.h"

/* Each line reads like "torch: 2.11.0, now 2.14.0". */
typedef struct {
    st_strings code, environment;
    bool in_sources; /* a file that the job loaded */
} st_changes;

bool st_changes_find(st_changes *changes, st_trace *before, st_run *now, st_error *error);
void st_changes_free(st_changes *changes);

#endif
