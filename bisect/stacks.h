/* What the watchdog saw of a rank's process. */
#ifndef ST_STACKS_H
#define ST_STACKS_H

#include "bisect/verdict.h"

typedef struct {
    int64_t ended_at; /* on the wall clock; 0 if it still runs, or if its end was not seen */
    int64_t taken_at; /* when the stacks were taken; 0 if there are none from after the rank last moved */
    /* The rest describe the thread that trains. */
    st_source source;          /* the innermost frame in the user's own code */
    bool in_loader;            /* inside a DataLoader's iterator */
    st_strings python, native; /* "file:line in function", innermost first */
    st_strings notes;          /* why some stacks are missing, of any thread */
} st_stacks;

/* Free the stacks even if this fails. */
bool st_stacks_read(st_stacks *stacks, st_trace *trace, const st_rank *rank, st_error *error);
void st_stacks_free(st_stacks *stacks);

#endif
