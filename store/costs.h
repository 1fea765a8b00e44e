/* What recording has cost a rank, in a file that the recorder renews while the job runs. */
#ifndef ST_STORE_COSTS_H
#define ST_STORE_COSTS_H

#include "base/costs.h"
#include "store/rank.h"

#define ST_COSTS_FILE "costs.h5"

bool st_costs_write(const st_store *store, const st_rank *rank, const st_costs *costs, st_error *error);

/* False if the rank has no such file, or it cannot be read. */
bool st_costs_read(st_store *store, const st_rank *rank, st_costs *costs);

#endif
