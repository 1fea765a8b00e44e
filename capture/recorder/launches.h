/* Saving a rank's ring of launches, when the rank stalls or is gone. */
#ifndef ST_LAUNCHES_H
#define ST_LAUNCHES_H

#include "capture/protocol.h"
#include "store/rank.h"

/* NULL if the descriptor is not a ring's. */
const st_ring *st_ring_map(int file);
void st_ring_unmap(const st_ring *ring);

/* Replaces what was saved before. */
bool st_ring_save(const st_ring *ring, const st_store *store, const st_rank *rank, st_error *error);

#endif
