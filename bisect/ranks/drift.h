/* Weights that should be equal on several ranks, and are not, from the records alone. */
#ifndef ST_DRIFT_H
#define ST_DRIFT_H

#include "store/trace.h"

typedef struct {
    int64_t step; /* the first at whose end they differ, or -1 */
    bool from_start;
    char *tensor;
    size_t others;     /* further tensors that drift */
    size_t odd, usual; /* two ranks that differ, as positions */
    bool is_minority;  /* the former is */
} st_drift;

/* The caller frees the tensor's name. */
bool st_drift_find(st_drift *drift, st_trace *trace, st_error *error);

#endif
