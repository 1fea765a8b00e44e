/* Which snapshots go when a rank is over its budget. A replay needs the same step from every rank, so each
 * keeps what the others have, or may have. */
#ifndef ST_THINNING_H
#define ST_THINNING_H

#include "capture/recorder/shelf.h"

/* What one recorder knows of an attempt. */
typedef struct {
    int64_t number;
    int64_t ranks;                /* on all nodes, as far as it is known */
    ST_ARRAY(st_shelf *) shelves; /* of this node's ranks, also of those that have ended */
    size_t live;                  /* of those ranks */
    st_numbers anomalies;         /* the earliest step of each kind that they have seen, or -1 */
    st_numbers requested;         /* the last few snapshots that somebody asked for */
} st_attempt;

typedef struct {
    uint64_t bytes;
    size_t count;
} st_shelf_limits;

/* A new shelf, which the attempt owns. */
st_shelf *st_attempt_join(st_attempt *attempt, int64_t rank);

/* Other nodes learn of it only if they write to the same directory. A step of -1 is none. */
void st_attempt_note_anomaly(st_attempt *attempt, const st_store *store, st_anomaly kind, int64_t step);
int64_t st_anomaly_elsewhere(const st_attempt *attempt, const st_store *store);

void st_attempt_note_request(st_attempt *attempt, int64_t step);

/* The earliest snapshot from which a replay of this step may start. */
int64_t st_replay_start(const st_attempt *attempt, const st_shelf *shelf, int64_t step, bool with_runner_up);

/* In the order in which snapshots give way. All but spare ones are pinned. */
typedef enum {
    ST_SPARE,
    ST_RUNG,      /* another rank may have it */
    ST_RUNNER_UP, /* the one before a latest or an anomaly's, or one that was asked for */
    ST_OF_STEP_0, /* step 0's */
    ST_LATEST,
    ST_AT_ANOMALY,
} st_grade;

/* The snapshot that is least missed among those up to a grade, or ST_NONE. */
size_t st_choose_victim(const st_attempt *attempt, const st_shelf *shelf, const st_store *store,
                        st_grade highest);
uint64_t st_size_above(const st_attempt *attempt, const st_shelf *shelf, const st_store *store,
                       st_grade grade);

/* Removes spare snapshots alone, unless the disk is nearly full. */
void st_thin_out(const st_attempt *attempt, st_shelf *shelf, const st_store *store, const st_rank *rank,
                 st_shelf_limits limits);

void st_attempt_free(st_attempt *attempt);

#endif
