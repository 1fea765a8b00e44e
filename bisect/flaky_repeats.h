/* Running the repeats of a step, and keeping what flaky.c needs of them. One replay is in memory at a time.
 */
#ifndef ST_FLAKY_REPEATS_H
#define ST_FLAKY_REPEATS_H

#include "bisect/flaky_ending.h"
#include "bisect/flaky_split.h"

#include <stdio.h>

typedef struct {
    int64_t number;
    uint64_t end; /* in the file */
} st_kept_rank;

typedef struct {
    st_ending ending;
    bool start_differs;
    FILE *logs; /* of the first failure of each way, and of the first two results; otherwise NULL */
    ST_ARRAY(st_kept_rank) ranks;
} st_kept_repeat;

typedef struct {
    ST_ARRAY(st_kept_repeat) kept; /* those that are not astray, as in `sightings` */
    st_sightings sightings;
    int64_t astray;
    char *why_astray; /* of the first */
    char *why_unlike; /* how the first repeat differs from the recording by more than rounding, or NULL */
    bool ran_out;     /* of time */
    bool has_symptom; /* the recorded step failed */
    bool has_streams;
    st_strings notes;
} st_repeats;

/* Free them even if this fails. */
bool st_repeats_run(st_repeats *repeats, st_trace *trace, const st_request *request, int64_t times,
                    st_error *error);
void st_repeats_free(st_repeats *repeats);

/* Reads one rank's log of a repeat that has `logs`, and gives up the others. Free the log even if this fails.
 */
bool st_repeat_take_log(st_kept_repeat *repeat, size_t rank, st_log *log, st_error *error);

#endif
