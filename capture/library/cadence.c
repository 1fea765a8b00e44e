#include "capture/library/cadence.h"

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

void st_cadence_note_records(st_cadence *cadence, int64_t step, uint64_t size, uint64_t window)
{
    if (step > 0)
        average(&cadence->step_bytes, (double)size, step == 1);
    cadence->window = (double)window;
}

void st_cadence_note_snapshot(st_cadence *cadence, int64_t step, double time, uint64_t size)
{
    double cost = time + (double)size / bytes_written_per_second;
    cadence->spent += cost;
    average(&cadence->cost, step == 0 ? cost * growth_after_step_0 : cost, step == 0);
    cadence->lag = cadence->lag * 3 / 4; /* a disk that is still slow raises it again */
    cadence->has_missed &= cadence->lag >= cadence->every;
}

void st_cadence_note_wait(st_cadence *cadence, double time)
{
    cadence->spent += time;
}

void st_cadence_note_miss(st_cadence *cadence, double time)
{
    cadence->spent += time;
    if (time > cadence->cost)
        average(&cadence->cost, time, false);
    cadence->has_missed = true;
}

void st_cadence_note_lag(st_cadence *cadence, int64_t steps)
{
    cadence->lag = steps > cadence->lag ? steps : cadence->lag;
}

/* A failure is replayed from the records since a snapshot, so those must not outgrow the disk budget. A
 * snapshot that is smaller than they are costs no more than they do. */
bool st_cadence_is_pressing(const st_cadence *cadence, int64_t step)
{
    double records = cadence->step_bytes * (double)(step & -step);
    return !cadence->every && 2 * records > cadence->window && records > (double)cadence->size;
}

/* Every test here is of how round the step is, so that ranks share snapshots without talking. That includes
 * the disk's pace: a rank that took whatever found a slot free would miss the steps that the others have. */
bool st_cadence_is_due(const st_cadence *cadence, int64_t step)
{
    if (step == 0)
        return true;
    if (cadence->every) {
        int64_t turn = step / cadence->every;
        return step % cadence->every == 0 &&
               (!cadence->has_missed || (turn & -turn) * cadence->every > cadence->lag);
    }
    if (cadence->spent + cadence->cost <= allowance)
        return true;
    int64_t stride = step & -step;
    return st_cadence_is_pressing(cadence, step) ||
           (stride > cadence->lag && cadence->cost <= cadence->budget * cadence->step_time * (double)stride);
}
