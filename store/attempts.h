/* Which ranks ran together. Their directories cannot say: nodes write without talking, torchrun counts a
 * restart only on the nodes where a rank failed, and a rank may die before it has a directory. But attempts
 * follow each other in time, and none has a rank twice. Private to store/. */
#ifndef ST_ATTEMPTS_H
#define ST_ATTEMPTS_H

#include "store/trace.h"

typedef struct {
    int64_t attempt;
    int64_t world_size; /* 0 if its launch does not say */
} st_membership;

/* One for each of the trace's other_ranks, which are ordered by node and directory. The caller frees them. */
st_membership *st_find_attempts(st_trace *trace);

#endif
