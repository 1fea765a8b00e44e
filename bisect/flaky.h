/* Repeating a step, to see how often it fails and what sets its failures apart. */
#ifndef ST_FLAKY_H
#define ST_FLAKY_H

#include "bisect/verdict.h"

/* One way in which repeats fail. */
typedef struct {
    st_symptom symptom; /* of the first; its rank is -1 unless one rank alone showed it */
    int64_t count;
    double chance; /* that an unrelated event would set them apart from the passes; -1 if none does */
} st_way;

typedef struct {
    int64_t step, wanted;
    int64_t passes, failures;
    int64_t astray;        /* repeats that did not get to the step's recorded start, and count as neither */
    ST_ARRAY(st_way) ways; /* the most frequent first */
    double least, most;    /* the failure rate's 95% confidence interval */
    st_verdict verdict;
} st_flakiness;

/* Runs the request's last step `times` times, or until its deadline. Free the result even if this fails. */
bool st_flaky_run(st_flakiness *result, st_trace *trace, const st_request *request, int64_t times,
                  st_error *error);
void st_flakiness_free(st_flakiness *result);

#endif
