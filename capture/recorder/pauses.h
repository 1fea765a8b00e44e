/* When a rank's silence is long enough for its stacks to be taken. Times are in seconds. */
#ifndef ST_PAUSES_H
#define ST_PAUSES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    struct {
        double length, end;
    } recent[16];
    size_t count;
    double since;     /* the last sign of life */
    bool is_starting; /* it came in step 0 */
    double due;       /* how long the silence must last for the next stacks */
} st_pauses;

void st_pauses_note_life(st_pauses *pauses, double now, bool is_starting);

/* True at a first stall, and then at growing intervals. */
bool st_pauses_want_stacks(st_pauses *pauses, double now);

#endif
