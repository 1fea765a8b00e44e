/* When to give up on a trial. */
#ifndef ST_PATIENCE_H
#define ST_PATIENCE_H

#include "replay/plan.h"

typedef struct {
    const st_plan *plan;
    int64_t first_beat;
    bool stalled; /* it was silent for as long as the recorded hang */
} st_patience;

/* For any trial of this plan. */
double st_patience_seconds(const st_plan *plan);

/* A replay of a hang must end too, whether it falls silent or goes round in circles. `latest_beat` is the
 * steady time of the last sign of life on any rank, or 0 while one is still warming up. */
bool st_patience_is_spent(st_patience *patience, int64_t latest_beat);

#endif
