#include "capture/recorder/pauses.h"

#include "base/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double least_silence = 2;
static const double least_pauses = 3;

/* Well within NCCL's timeout, which is 10 minutes by default. */
static const double longest_interval = 60;

/* Start-up and an evaluation must not make the watchdog deaf for the steps that follow them. */
enum {
    UNUSUAL_PAUSES = 2
};

static int longer_first(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

static double usual_pause(const st_pauses *pauses)
{
    double sorted[ST_COUNT(pauses->recent)];
    memcpy(sorted, pauses->recent, sizeof sorted);
    qsort(sorted, ST_COUNT(sorted), sizeof *sorted, longer_first);
    return sorted[UNUSUAL_PAUSES];
}

void st_pauses_note_life(st_pauses *pauses, double now)
{
    if (pauses->due > 0)
        pauses->recent[pauses->count++ % ST_COUNT(pauses->recent)] = now - pauses->since;
    pauses->since = now;
    pauses->due = fmin(fmax(least_silence, least_pauses * usual_pause(pauses)), longest_interval);
}

bool st_pauses_want_stacks(st_pauses *pauses, double now)
{
    double silence = now - pauses->since;
    if (silence < pauses->due)
        return false;
    pauses->due = silence + fmin(silence, longest_interval);
    return true;
}
