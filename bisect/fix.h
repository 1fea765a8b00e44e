/* Trying a fix: the steps of a recorded failure, run with the code and command of today. */
#ifndef ST_FIX_H
#define ST_FIX_H

#include "bisect/verdict.h"

typedef enum {
    ST_GONE,
    ST_STILL_THERE,
    ST_REPLACED,
    ST_UNTOLD
} st_fate;

typedef struct {
    st_replay_options options;
    int64_t first, last, rank; /* -1 leaves them to the trace */
    bool jumps;                /* however little running the loop would take */
} st_fix_request;

typedef struct {
    st_fate fate;
    char *reason; /* why it cannot be told */
    char *next;
    st_symptom before, after;
    st_finding difference; /* the first from the recording; its kind is NULL if there is none */
    int64_t first, last, trials;
    int64_t restored; /* the step whose recorded weights the deciding run was given, or -1 */
    bool recorded_data;
    st_strings notes;
} st_fix;

/* Free the result even if this fails. */
bool st_try_fix(st_fix *fix, st_trace *trace, const st_fix_request *request, st_error *error);
void st_fix_free(st_fix *fix);

#endif
