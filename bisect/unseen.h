/* Memory that changes with no event saying so: which to watch in another replay, and what the changes mean.
 */
#ifndef ST_UNSEEN_H
#define ST_UNSEEN_H

#include "bisect/flow.h"
#include "bisect/history.h"
#include "bisect/verdict.h"

/* Adds a watch for each read in the slice that the digests do not show to be what was last written, and for
 * its like in the other steps. Returns the bytes to be watched. */
uint64_t st_unseen_suspects(const st_flow *flow, const bool *slice, st_log *watches);

/* Copies to `candidates` the watches of the slice that saw an unusual change. Returns the reader, in
 * `watches`, of a change that is how the job gets results from native code, or NULL. */
const st_entry *st_unseen_candidates(const st_flow *flow, const bool *slice, const st_log *watches,
                                     const st_log *watched, st_log *candidates);

/* Whether `root`'s trouble, or without any its result, is gone from a replay in which the changes were
 * undone. */
bool st_unseen_was_needed(const st_log *log, const st_entry *root, const st_log *undone);

/* The change that spoilt the memory if one did, or else the first, or NULL. */
const st_entry *st_unseen_worst(const st_log *watches, const st_log *watched);

/* If `root` depends closely on a buffer that changed before the replayed steps and not in them, the step from
 * which a replay should show that change. Otherwise -1. */
int64_t st_unseen_dormant_since(const st_flow *flow, const st_history *history, const st_entry *root);

/* The entry of `log` with the step, kind and ordinal of another replay's, or NULL. */
const st_entry *st_find_same_entry(const st_log *log, const st_entry *wanted);

st_finding st_describe_unseen(const st_flow *flow, const st_log *watches, const st_log *watched,
                              const st_entry *change);

#endif
