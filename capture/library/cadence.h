/* Which steps get a snapshot. */
#ifndef ST_CADENCE_H
#define ST_CADENCE_H

#include <stdbool.h>
#include <stdint.h>

/* Times are in seconds. */
typedef struct {
    int64_t every; /* the user's choice, or 0 to follow the overhead budget */
    double step_time, cost, spent;
} st_cadence;

void st_cadence_note_step(st_cadence *cadence, int64_t step, double time);
void st_cadence_note_snapshot(st_cadence *cadence, int64_t step, double time, uint64_t size);
bool st_cadence_is_due(const st_cadence *cadence, int64_t step);

#endif
