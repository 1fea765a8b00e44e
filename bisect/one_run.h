/* What the parts of a search in one run share. */
#ifndef ST_ONE_RUN_H
#define ST_ONE_RUN_H

#include "bisect/non_finite.h"
#include "bisect/search.h"
#include "replay/exchanges.h"

/* What is known of a rank in the window's replay. It is worked out when it is first needed. */
typedef struct {
    st_history history;
    st_taint taint;
} st_rank_view;

typedef struct {
    st_verdict *verdict;
    st_trace *trace;
    const st_outcome *all;
    st_window window;
    st_exchanges exchanges;
    st_rank_view *views;
    bool failed; /* to read a view's history */
    st_error trouble;

    /* Of the rank that is being examined. */
    const st_rank_outcome *outcome;
    const st_rank *rank;
    const st_history *history;
    const st_taint *taint;
} st_search;

/* A value in the replayed steps to follow back from. */
typedef struct {
    st_place place; /* with an ordinal of -1: the failure, or with `scaler` the gradients that it checked */
    char *name;     /* or NULL for the point's first non-finite loss or state */
    bool scaler;
} st_lead;

/* one_run_replays.c */

/* `rank` is a position in the trace's list. */
bool st_search_focus(st_search *self, size_t rank, st_error *error);
bool st_search_focus_on(st_search *self, const st_taint *taint, st_error *error);
void st_search_free(st_search *self);

bool st_search_show(st_search *self, int64_t last, int64_t depth, st_error *error);

/* For a finding that stands without a replay: if that cannot run, a note says why. */
bool st_search_try(st_search *self, int64_t step);

/* `candidate` is what the records alone say. It is taken over, and dropped if an experiment does better. */
bool st_search_give_up(st_search *self, const char *what, st_finding candidate, st_error *error);

bool st_search_look_behind(st_search *self, const st_entry *root, size_t position, bool *found,
                           st_error *error);

/* The operator whose error ended the job, if one did. A job may also catch an error and go on. */
const st_entry *st_failed_operator(const st_log *log);

/* one_run_numbers.c */

/* Sets `found` if it adds a finding. Where the lead is only a guess, finding nothing is no setback. */
bool st_diagnose_numbers(st_search *self, st_lead from, bool is_guess, bool *found, st_error *error);

/* one_run_failure.c */

/* For an exception, an exit, a crash, a fault or a hang. Sets `explained` if no other lead need be followed.
 */
bool st_diagnose_failure(st_search *self, bool *explained, st_error *error);

/* For the operator that raised just before `end` in the replay, if one did. */
bool st_diagnose_raise(st_search *self, const st_entry *end, bool *found, st_error *error);

/* For a library call that failed in the recording, with nothing else wrong. */
bool st_diagnose_ignored_error(st_search *self, st_error *error);

/* one_run_ranks.c */

bool st_diagnose_standstill(st_search *self, bool *explained, st_error *error);

/* A launcher may end the others so soon after one rank's death that only a replay shows which died. */
bool st_diagnose_vanished_rank(st_search *self, bool *explained, st_error *error);

/* one_run_stuck.c */

/* For a hang that a replay cannot show, or does not. True if it adds a finding. */
bool st_diagnose_from_stack(st_search *self);

void st_add_stacks(st_finding *finding, const st_stacks *stacks);

/* one_run_drift.c */

/* Adds a finding if weights that should be equal on several ranks are not. */
bool st_diagnose_drift(st_search *self, st_error *error);

/* one_run_leftover.c */

/* For an exception about what an earlier step left behind. This moves the window. */
bool st_diagnose_leftover(st_search *self, bool *found, st_error *error);

#endif
