/* Comparing a replay with its recording, or with another replay of the same plan. */
#ifndef ST_COMPARE_H
#define ST_COMPARE_H

#include "base/log.h"

typedef struct {
    bool broken;          /* the restored state, an input or the path differs */
    bool start_differs;   /* rolling forward did not lead to the first step's start state */
    bool results_differ;  /* in the steps that were asked for */
    double distance;      /* the largest between any two results */
    int64_t step;         /* where `difference` is, or -1 */
    uint32_t point;       /* and its kind */
    char difference[512]; /* the first thing that differs */
} st_comparison;

st_comparison st_compare(const st_log *reference, const st_log *replay, int64_t first);

/* The same, where the replay may stop anywhere from step `last` on. */
st_comparison st_compare_until(const st_log *reference, const st_log *replay, int64_t first, int64_t last);

static inline bool st_comparison_is_exact(const st_comparison *comparison)
{
    return !comparison->broken && !comparison->start_differs && !comparison->results_differ;
}

/* Words for users, such as "the weight" and "the model call". */
const char *st_role_name(uint16_t role);
const char *st_point_name(uint32_t kind);

#endif
