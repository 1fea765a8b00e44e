/* Which of a plan's ranks each node runs. */
#ifndef ST_SHARES_H
#define ST_SHARES_H

#include "replay/fleet.h"
#include "replay/plan.h"

/* Indices into the plan's ranks. */
typedef struct {
    size_t first, end;
} st_share;

/* How many `record`s the ranks had. */
size_t st_count_writers(const st_plan *plan);

/* One for each node, for the caller to free. With as many nodes as `record`s, ranks stay together as they
 * were, and otherwise they are spread evenly. A share goes to its recorded host if that is there. */
st_share *st_share_ranks(const st_plan *plan, const st_fleet *fleet);

#endif
