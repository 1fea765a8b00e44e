/* The searches that order replays with every operator measured against fp64. */
#ifndef ST_ROUNDING_SEARCH_H
#define ST_ROUNDING_SEARCH_H

#include "bisect/course.h"
#include "bisect/rounding.h"
#include "bisect/search.h"

typedef struct {
    st_rounding rounding;
    char *scope;      /* the steps that were examined */
    char *unfaithful; /* why the replays do not stand for the recordings, or NULL */
    char *leap;       /* describes one in the records that is too high for rounding, or NULL */
} st_examination;

/* Examines two runs that part at step `first`, up to their course's cause if it has one. Adds the replays'
 * figures to the verdict, and leaves the rest to st_examination_conclude. Free the result even if this fails.
 */
bool st_examine_runs(st_examination *result, st_verdict *verdict, st_trace *const traces[ST_SIDES],
                     const st_replay_options *options, const st_course *course, int64_t first,
                     st_error *error);
void st_examination_conclude(st_examination *examination, st_verdict *verdict);
void st_examination_free(st_examination *examination);

#endif
