/* Checking every file and every stored tensor of a trace. */
#ifndef ST_VERIFY_H
#define ST_VERIFY_H

#include "base/progress.h"
#include "store/trace.h"

typedef struct {
    size_t files;
    uint64_t bytes;
    st_strings problems;
    st_progress progress; /* in files */
} st_verification;

/* False for trouble other than damage, such as a newer format. */
bool st_verify(st_verification *result, st_trace *trace, st_error *error);

#endif
