#include "capture/recorder/pauses.h"

#include "base/array.h"

#include <math.h>
#include <stdlib.h>

static const double least_silence = 2;
static const double least_pauses = 3;

/* Well within NCCL's timeout, which is 10 minutes by default. */
static const double longest_interval = 60;

static const double shortest_pause = 0.5;
static const double memory = 600;

/* A checkpoint or an evaluation must not make the watchdog deaf for the steps that follow it. */
enum {
    UNUSUAL_PAUSES = 2
};

static int longer_first(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

static double usual_pause(const st_pauses *pauses, double now)
{
    double sorted[ST_COUNT(pauses->recent)];
    for (size_t i = 0; i < ST_COUNT(sorted); i++)
        sorted[i] = now - pauses->recent[i].end < memory ? pauses->recent[i].length : 0;
    qsort(sorted, ST_COUNT(sorted), sizeof *sorted, longer_first);
    return sorted[UNUSUAL_PAUSES];
}

void st_pauses_note_life(st_pauses *pauses, double now, bool is_starting)
{
    if (pauses->due > 0 && !pauses->is_starting && now - pauses->since >= shortest_pause) {
        size_t at = pauses->count++ % ST_COUNT(pauses->recent);
        pauses->recent[at].length = now - pauses->since;
        pauses->recent[at].end = now;
    }
    pauses->is_starting = is_starting;
    pauses->since = now;
    pauses->due = fmin(fmax(least_silence, least_pauses * usual_pause(pauses, now)), longest_interval);
}

bool st_pauses_want_stacks(st_pauses *pauses, double now)
{
    double silence = now - pauses->since;
    if (silence < pauses->due)
        return false;
    pauses->due = silence + fmin(silence, longest_interval);
    return true;
}
