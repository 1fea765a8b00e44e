/* What a reader that goes on past damage has lost. */
#ifndef ST_DAMAGE_H
#define ST_DAMAGE_H

#include "store/trace.h"

/* Adds to the ranks the segments that their node's end lists and that are gone, so that reading one fails. */
void st_expect_listed_segments(st_trace *trace);

/* False if the end lists this snapshot and it is gone. */
bool st_snapshot_is_not_lost(const st_trace *trace, const st_rank *rank, int64_t step, st_error *error);

/* False if a node's end or stall is damaged or lost. */
bool st_trace_has_its_end(const st_trace *trace, st_error *error);

/* If the error is damage and the trace tolerates that, keeps it with `place` and clears it. */
bool st_trace_bear(st_trace *trace, st_damage place, st_error *error);

/* The same for every missing file but snapshots. False anyhow if it cannot be said how the run ended. */
bool st_trace_bear_missing(st_trace *trace, st_error *error);

/* The damage that hides the earliest step, or NULL if no records are lost. */
const st_damage *st_trace_first_gap(const st_trace *trace);

/* Adds a note for each damage that was borne. */
void st_describe_damage(const st_trace *trace, st_strings *notes);

#endif
