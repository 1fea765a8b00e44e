/* Which steps get a snapshot. */
#ifndef ST_CADENCE_H
#define ST_CADENCE_H

#include <stdbool.h>
#include <stdint.h>

/* Times are in seconds. */
typedef struct {
    int64_t every; /* the user's choice, or 0 to follow the overhead budget */
    double budget; /* as a part of the job's time */
    double step_time, cost, spent;
    double step_bytes, window; /* a step's records, and the most that there should be between two snapshots */
    uint64_t size;             /* of the last snapshot, which the caller sets */
    int64_t lag;               /* for how many steps the recorder has lately held on to a slot */
    bool has_missed;           /* and since then the lag has been too long for `every` */
} st_cadence;

void st_cadence_note_step(st_cadence *cadence, int64_t step, double time);
void st_cadence_note_records(st_cadence *cadence, int64_t step, uint64_t size, uint64_t window);
void st_cadence_note_snapshot(st_cadence *cadence, int64_t step, double time, uint64_t size);

/* Waiting for a slot says nothing about the next snapshot's cost, since the stride follows the lag. */
void st_cadence_note_wait(st_cadence *cadence, double time);

/* A snapshot was due, and got no slot or no memory. */
void st_cadence_note_miss(st_cadence *cadence, double time);

/* As a step begins, the recorder still has the snapshot from this many steps ago. */
void st_cadence_note_lag(st_cadence *cadence, int64_t steps);

bool st_cadence_is_due(const st_cadence *cadence, int64_t step);

/* It is due for the disk budget's sake, and worth waiting for. */
bool st_cadence_is_pressing(const st_cadence *cadence, int64_t step);

#endif
