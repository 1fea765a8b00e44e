#include "capture/library/cadence.h"

static const double overhead_budget = 0.01;

/* Spent before the budget applies, so that a short job of small steps has every snapshot. */
static const double allowance = 0.25;

/* The recorder's share of the cost, since it competes with the job for cores. */
static const double bytes_written_per_second = 1e9;

/* Step 0's snapshot lacks the gradients and the two moments that later ones hold. */
static const double growth_after_step_0 = 4;

static void average(double *mean, double sample, bool first)
{
    *mean = first ? sample : *mean + (sample - *mean) / 4;
}

void st_cadence_note_step(st_cadence *cadence, int64_t step, double time)
{
    if (step > 0) /* step 0 includes start-up */
        average(&cadence->step_time, time, step == 1);
}

void st_cadence_note_snapshot(st_cadence *cadence, int64_t step, double time, uint64_t size)
{
    double cost = time + (double)size / bytes_written_per_second;
    cadence->spent += cost;
    average(&cadence->cost, step == 0 ? cost * growth_after_step_0 : cost, step == 0);
}

bool st_cadence_is_due(const st_cadence *cadence, int64_t step)
{
    if (cadence->every)
        return step % cadence->every == 0;
    if (step == 0 || cadence->spent + cadence->cost <= allowance)
        return true;
    /* A power of two, so that ranks share snapshots without talking. */
    int64_t stride = step & -step;
    return cadence->cost <= overhead_budget * cadence->step_time * (double)stride;
}
