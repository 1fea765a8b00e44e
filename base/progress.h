/* Progress of long work, with the time that remains, on standard error: one line that is redrawn on a
 * terminal, and otherwise a plain line twice a minute. Work that ends within a second shows nothing.
 *
 * For the command's main thread. While one piece of work is open, those that begin inside it stay silent. */
#ifndef ST_PROGRESS_H
#define ST_PROGRESS_H

#include "base/text.h"

typedef struct {
    st_short label;
    double total, done; /* in any unit: bytes, steps, commits, or the seconds that the recording took */
    double pace;      /* the seconds that a unit is expected to take, or 0; it is measured as work is done */
    int64_t deadline; /* the steady time at which the work is ended, or 0 */
    int64_t began, advanced, shown;
} st_progress;

/* The label reads like "replaying step 14". `progress` must stay where it is until it has ended. */
void st_progress_begin(st_progress *progress, double total, const char *format, ...) ST_PRINTF(3);

/* Cheap enough for every turn of a loop.
 */
void st_progress_update(st_progress *progress, double done);

/* Keeps the line of whatever work is open fresh. Call it while waiting. */
void st_progress_tick(void);

/* Erases the line. Harmless on a zeroed or ended one. */
void st_progress_end(st_progress *progress);

#endif
