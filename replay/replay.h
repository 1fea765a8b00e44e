/* A replay: as many trials as it takes to say how faithful it is. */
#ifndef ST_REPLAY_H
#define ST_REPLAY_H

#include "replay/compare.h"
#include "replay/horizon.h"
#include "replay/request.h"
#include "store/trace.h"

/* From best to worst. docs/replay.md defines them. */
typedef enum {
    ST_EXACT,
    ST_INEXACT,
    ST_APPROXIMATE,
    ST_DIVERGED
} st_fidelity;

typedef enum {
    ST_NO_SYMPTOM,
    ST_REPRODUCED,
    ST_NOT_REPRODUCED
} st_reproduction;

typedef struct {
    int64_t number;
    st_log log;
    int signal;
    bool timed_out;
    st_strings output;
} st_rank_replay;

typedef struct {
    ST_ARRAY(st_rank_replay) ranks; /* in the trace's order */
    ST_ARRAY(st_mapping) payloads;  /* that each kept, in a gathering */
    /* These show one of them: the one asked for, or the first that does not match, or else the lowest. */
    int64_t rank;
    st_log log;
    int signal; /* that ended it, or 0 */
    bool timed_out, stalled;
    st_strings output; /* the last lines that it printed */

    st_fidelity fidelity;
    st_reproduction symptom; /* an exception, an exit or a non-finite number that the recorded steps hold */
    st_comparison comparison;
    int64_t differing_rank;  /* which that is of */
    double spread;           /* the distance between two replays */
    const st_entry *varying; /* in `varying_log`: the event that differs between replays, or NULL */
    st_log varying_log;
    int64_t varying_rank;
    int64_t start, steps_run, events, trials;
    bool jumped, fell_silent;
    bool restores_first, restores_last; /* as in the plan */
    bool is_alone;                      /* one rank of several ran */
    st_horizon horizon;                 /* how far that was compared */
    char *next;                         /* the command that gathers what it lacked, or NULL */
    const struct st_verdict *rounding;  /* not owned; NULL unless its operators were measured against fp64 */
    st_strings notes;
    st_strings resynced; /* values that the job did not compute again as recorded, and was given */
} st_replay;

/* Says on standard error what it runs. Free the result even if this fails. */
bool st_replay_run(st_replay *replay, st_trace *trace, const st_request *request, st_error *error);
void st_replay_free(st_replay *replay);

void st_replay_focus(st_replay *replay, int64_t rank);

const char *st_fidelity_name(st_fidelity fidelity);

/* Whether a distance is about as small as that between two replays. */
bool st_within_spread(double distance, double spread);

#endif
