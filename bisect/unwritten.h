/* Buffers that start with whatever their memory held, such as a cache made by `empty`. They differ between
 * any two runs, which matters only if the unwritten part is read. */
#ifndef ST_UNWRITTEN_H
#define ST_UNWRITTEN_H

#include "bisect/flow.h"
#include "replay/replay.h"

/* The allocation that made a value's memory, if the writes since are too few to have filled it; or NULL. */
const st_entry *st_unfilled_allocation(const st_flow *flow, const st_value *value);

/* Adds their keys to `buffers`, from a replay of step 0. Returns the name of one, or NULL. */
const char *st_find_unwritten_buffers(const st_replay *replay, st_map *buffers);

#endif
