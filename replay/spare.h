/* Doing without a damaged snapshot. */
#ifndef ST_SPARE_H
#define ST_SPARE_H

#include "store/trace.h"

/* Takes that step's damaged snapshots out of the ranks' lists, with a note each. False if there is none.
 * Step 0's stays, since nothing earlier could stand in for it. */
bool st_forget_damaged_snapshots(st_trace *trace, int64_t step, st_strings *notes);

#endif
