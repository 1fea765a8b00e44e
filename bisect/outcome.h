/* How a run went, from its records alone. */
#ifndef ST_OUTCOME_H
#define ST_OUTCOME_H

#include "bisect/stacks.h"
#include "replay/ending.h"

typedef enum {
    ST_RUNNING,
    ST_FINISHED,
    ST_FAILED,
    ST_HUNG,
    ST_KILLED
} st_status;

/* A point of the recording; `step` is -1 for none. */
typedef struct {
    int64_t step;
    int32_t ordinal;
} st_place;

typedef struct {
    int64_t rank, steps;
    st_symptom failure; /* an exception that nothing caught */
    int64_t failed_at;
    st_symptom ignored; /* the first library call that failed, in a recording with the probe */
    char *gap;          /* why the recording stopped */
    bool exited;
    bool has_left;                       /* it exited by itself, and with no exception */
    bool has_raised;                     /* its failure is its own */
    bool has_lost_a_peer, has_timed_out; /* its failure is another rank's doing */
    st_pace pace;                        /* in its last two steps */
    st_stacks stacks;
    st_source last_seen;

    st_place bad_state;    /* where the state went non-finite and stayed so */
    char *bad_tensor;      /* the first to do so */
    st_place bad_loss;     /* the first non-finite loss */
    st_place lasting_loss; /* the first of those with which the run ends */
    int64_t stuck_scaler;  /* the first of too many skipped updates with which the run ends, or -1 */
    double loss;           /* the last */
    bool has_loss;
} st_rank_outcome;

typedef struct {
    st_status status;
    int64_t steps; /* that every rank finished */
    st_symptom symptom;
    ST_ARRAY(st_rank_outcome) ranks;
    const st_rank_outcome *first; /* the rank with the symptom, or else the lowest; NULL without ranks */
    struct st_standstill *standstill;
    st_strings waits; /* who waits for whom */
    st_strings notes;
    bool is_partial; /* tolerated damage may hide the symptom, so there is none */
} st_outcome;

/* Free the outcome even if this fails. */
bool st_outcome_read(st_outcome *outcome, st_trace *trace, st_error *error);
void st_outcome_free(st_outcome *outcome);

/* The step in which a loss, the state or a loss scaler first went wrong, or INT64_MAX. */
int64_t st_first_anomaly(const st_rank_outcome *rank);

/* The best evidence of where a rank was in the end. */
const st_source *st_last_place(const st_rank_outcome *rank);

const char *st_status_name(st_status status);

extern const char st_no_step_advice[];

#endif
