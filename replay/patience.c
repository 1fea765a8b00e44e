#include "replay/patience.h"

#include <math.h>

/* A replay gets this many times as long as the recording took, after time to start. */
enum {
    SLOWDOWN_LIMIT = 20,
    START_UP_SECONDS = 1800,
    BUSY_PATIENCES = 4,
    TRAIL_SLOWDOWN = 10,
    FP64_SLOWDOWN = 1000
};

double st_patience_seconds(const st_plan *plan)
{
    double seconds =
        START_UP_SECONDS + SLOWDOWN_LIMIT * plan->seconds * (plan->is_measured ? FP64_SLOWDOWN : 1);
    return plan->deadline ? fmin(seconds, (double)(plan->deadline - st_steady_time()) / ST_SECOND) : seconds;
}

bool st_patience_is_spent(st_patience *patience, int64_t latest_beat)
{
    const st_plan *plan = patience->plan;
    if (plan->patience <= 0 || !latest_beat)
        return false;
    patience->first_beat = patience->first_beat ? patience->first_beat : latest_beat;
    patience->stalled = (double)(st_steady_time() - latest_beat) / ST_SECOND > plan->patience;
    double limit = SLOWDOWN_LIMIT * (plan->seconds - plan->seconds_before) + BUSY_PATIENCES * plan->patience;
    return patience->stalled || (double)(st_steady_time() - patience->first_beat) / ST_SECOND >
                                    limit * (plan->is_trailed ? TRAIL_SLOWDOWN : 1);
}
