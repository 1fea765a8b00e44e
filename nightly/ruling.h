/* A verdict on a job's change: besides where the runs part, what is to answer for it. */
#ifndef ST_RULING_H
#define ST_RULING_H

#include "nightly/changes.h"

/* The first is clean, the next two are findings, and the rest are inconclusive. */
typedef enum {
    ST_CAUSE_NONE,
    ST_CAUSE_CODE,
    ST_CAUSE_FAILURE,
    ST_CAUSE_NONDETERMINISM,
    ST_CAUSE_ENVIRONMENT,
    ST_CAUSE_NO_RUN,
    ST_CAUSE_TIME_LIMIT,
    ST_CAUSE_UNKNOWN,
} st_ruled_cause;

typedef struct {
    st_verdict verdict; /* its reason is the ruling in a sentence, also for a finding */
    st_ruled_cause cause;
    int64_t steps; /* that agree */
    st_changes changes;
} st_ruling;

const char *st_cause_name(st_ruled_cause cause);
void st_ruling_free(st_ruling *ruling);

/* Takes `reason` over. */
void st_rule(st_ruling *ruling, st_ruled_cause cause, char *reason);

/* Replaces the suggestion, and takes it over. It may be NULL. */
void st_ruling_suggest(st_ruling *ruling, char *next);

/* Starts over from what the records say of a run and its reference. */
bool st_ruling_begin(st_ruling *ruling, st_trace *reference, st_run *run, st_error *error);

/* For a run that neither agrees nor parts. Takes `how` over, which reads like "does not run". */
void st_rule_on_end(st_ruling *ruling, const st_run *run, const char *subject, char *how);

/* Whether a second run, whose reference was the first, repeated it. If not, that is the ruling. A replay
 * could not tell, since it is given the recording's seeds and inputs. */
bool st_ruling_confirm(st_ruling *ruling, st_run *first, st_run *second, const st_replay_options *options);

typedef bool st_bisection(st_verdict *, st_trace *, st_trace *, const st_replay_options *, st_error *);

/* Takes a bisection's findings if it has any, and otherwise notes why not. The cause stays, unless replays
 * show that the job is not deterministic. A NULL bisection is that of the bad run alone. */
void st_ruling_bisect(st_ruling *ruling, st_bisection *bisect, st_trace *good, st_trace *bad,
                      const st_replay_options *options);

/* "step 14, rank 1, aten.mul, train.py:28", as far as it is known. The caller frees it. */
char *st_describe_place(const st_verdict *verdict);

#endif
