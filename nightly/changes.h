/* What differs between two runs apart from their results, as far as their records say. */
#ifndef ST_CHANGES_H
#define ST_CHANGES_H

#include "nightly/run.h"

/* Each line reads like "torch: 2.11.0, now 2.14.0". */
typedef struct {
    st_strings code, environment;
    bool knows_sources, in_sources; /* the files that the job loaded */
    bool in_command;
} st_changes;

bool st_changes_find(st_changes *changes, st_trace *before, st_run *now, st_error *error);
void st_changes_free(st_changes *changes);

/* Another commit says little where the sources are known, since committing a baseline makes one. */
bool st_changes_point_to_code(const st_changes *changes);

#endif
