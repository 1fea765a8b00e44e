/* How one repeat of a step ended. */
#ifndef ST_FLAKY_ENDING_H
#define ST_FLAKY_ENDING_H

#include "bisect/verdict.h"

typedef struct {
    st_symptom symptom; /* without a kind if every rank finished the step with finite numbers */
    int64_t time;       /* of the failure; what follows is its consequence */
    uint64_t key;       /* equal for repeats that failed in the same way, or else that gave the same result */
    bool is_astray;     /* it did not get to the step's recorded start */
} st_ending;

/* The caller frees the symptom. */
st_ending st_ending_of(const st_replay *replay, int64_t step);

#endif
