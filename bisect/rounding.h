/* Tells a wrong operator from rounding, in the logs of one rank from two runs or two machines. */
#ifndef ST_ROUNDING_H
#define ST_ROUNDING_H

#include "bisect/divergence.h"

typedef struct {
    const st_log *log;   /* the good side's may be empty, or lack the adapter's figures */
    const st_log *again; /* a second replay, where the job is not deterministic; or NULL */
    bool varies;
    const char *name; /* "the good run" */
} st_examinee;

/* What has been seen so far. It starts zeroed. */
typedef struct {
    bool blames_both; /* an operator that is as wrong on both sides is a finding too */
    size_t judged, unjudged;
    double largest, coarsest; /* error in units, and roundoff */
    bool ends_apart;          /* over a quarter of the paired results differ by more than rounding explains */
    char *largest_at, *first_unjudged, *shared_error;
    st_finding culprit, doubt; /* the earliest of each, if it has a kind */
} st_rounding;

void st_rounding_judge(st_rounding *rounding, const st_examinee sides[ST_SIDES], int64_t rank);

/* Gives the verdict its conclusion, findings and notes. `scope` is as in "steps 0 to 3". */
void st_rounding_conclude(st_rounding *rounding, st_verdict *verdict, const char *scope);
void st_rounding_free(st_rounding *rounding);

/* Whether the level between a recording and its replay is one that rounding explains. */
bool st_rounding_explains(const st_rounding *rounding, double level);

/* Adds the versions, hardware and switches that differ to the verdict's `differences`, and counts them. */
size_t st_list_differences(st_verdict *verdict, const st_log *before, const char *before_name,
                           const st_log *after, const char *after_name);

/* The first event after which the sides are much further apart than before it, among those that no fp64
 * result vouches for. `twins` are by side, from st_align_edited. Fills in a finding's kind if there is one.
 */
void st_find_leap(const st_examinee sides[ST_SIDES], size_t *const twins[ST_SIDES], st_finding *culprit,
                  st_finding *doubt);

#endif
