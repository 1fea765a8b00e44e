/* How far the log of a rank that ran alone can be trusted. Where nothing was gathered, collectives deliver
 * stand-ins, and whatever is computed from those is no part of the recorded step. */
#ifndef ST_HORIZON_H
#define ST_HORIZON_H

#include "base/log.h"

typedef struct {
    enum {
        ST_THROUGH_STEP,     /* as far as the step went */
        ST_THROUGH_BACKWARD, /* of the last micro-batch that is counted below */
        ST_THROUGH_LOSS,     /* and part of that backward pass */
        ST_THROUGH_NOTHING,  /* the first loss depends on stand-ins */
    } through;
    int64_t micro_batches;    /* whose losses are compared; set only if the log was cut */
    int64_t stand_ins;        /* the events that are left in the log, and worked on those */
    char first_stand_in[512]; /* the collective and its line, or empty */
} st_horizon;

/* Marks the events that worked on stand-ins and drops their values. Then cuts the log where the job does more
 * with those than to reduce and collect gradients. */
st_horizon st_cut_at_horizon(st_log *log);

#endif
