/* What the parts of a search in one run share. */
#ifndef ST_ONE_RUN_H
#define ST_ONE_RUN_H

#include "bisect/non_finite.h"
#include "bisect/search.h"

typedef struct {
    st_verdict *verdict;
    st_trace *trace;
    const st_rank_outcome *outcome;
    st_window window;
    st_history history;
    st_taint taint;
} st_search;

/* A value in the replayed steps to follow back from. */
typedef struct {
    st_place place; /* with an ordinal of -1: the failure, or with `scaler` the gradients that it checked */
    char *name;     /* or NULL for the point's first non-finite loss or state */
    bool scaler;
} st_lead;

/* one_run_replays.c */

bool st_search_show(st_search *self, int64_t last, int64_t depth, st_error *error);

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

/* For a library call that failed in the recording, with nothing else wrong. */
bool st_diagnose_ignored_error(st_search *self, st_error *error);

#endif
