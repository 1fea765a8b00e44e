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
    st_numbers anomalies;         /* the step of each of those ranks' first, without repeats */
} st_attempt;

typedef struct {
    uint64_t bytes;
    size_t count;
} st_shelf_limits;

/* A new shelf, which the attempt owns. */
st_shelf *st_attempt_join(st_attempt *attempt, int64_t rank);

/* Other nodes learn of it only if they write to the same directory. */
void st_attempt_note_anomaly(st_attempt *attempt, const st_store *store, int64_t step);

void st_thin_out(const st_attempt *attempt, st_shelf *shelf, const st_store *store, const st_rank *rank,
                 st_shelf_limits limits);

void st_attempt_free(st_attempt *attempt);

#endif
