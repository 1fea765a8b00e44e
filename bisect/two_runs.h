/* The replays of two runs side by side, and how a difference between them is followed to its origin. */
#ifndef ST_TWO_RUNS_H
#define ST_TWO_RUNS_H

#include "bisect/divergence.h"
#include "bisect/search.h"
#include "replay/exchanges.h"

typedef struct {
    st_verdict *verdict;
    const st_difference *difference;
    st_window windows[ST_SIDES];
    st_divergence *divergences; /* by rank, once they are needed */
    st_divergence *divergence;  /* of the rank that is being examined */
    st_exchanges exchanges;     /* of the bad run */
    size_t rank;
    st_entry seen_at; /* the point where the runs were first seen to differ */
    bool is_computed; /* the origin is an event with equal inputs and different outputs */
} st_two_runs;

void st_two_runs_forget(st_two_runs *self);
void st_two_runs_focus(st_two_runs *self, int64_t rank_number);

/* Replays the step and the one before it, in both runs. */
bool st_two_runs_show(st_two_runs *self, int64_t step, st_error *error);

/* Moves to another rank if that is where the origin is, and then `point` to where it left that rank. */
st_origin st_two_runs_trace_back(st_two_runs *self, const st_entry **point, uint16_t role, const char *name);

const st_entry *st_two_runs_point(const st_two_runs *self, st_place place);

/* Where the origin is memory that no event accounts for, or a call that failed, the bad run alone may say
 * why. */
bool st_two_runs_look_for_bug(st_two_runs *self, st_origin origin, const st_entry *point, bool *found,
                              st_error *error);

/* Reports an origin, and then the earlier ones that explain it. */
bool st_two_runs_report(st_two_runs *self, st_origin origin, const st_entry *point, st_error *error);

#endif
