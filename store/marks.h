/* The marks of gaps in a rank's recording, which base/gap.h defines. */
#ifndef ST_MARKS_H
#define ST_MARKS_H

#include "base/gap.h"
#include "store/node.h"

/* Unless it has such a mark. */
void st_rank_mark_gap(const st_store *store, const st_rank *rank, st_gap gap, int64_t step);

/* For a spool that was read: adds the gap entry that the rank could not write into it, if there is one. */
void st_spool_add_marked_gap(const st_store *store, const st_rank *rank, st_segment segment, st_log *log);

/* Adds a note for each reason for which snapshots were lost. */
void st_describe_lost_snapshots(const st_store *store, const st_ranks *ranks, st_strings *notes);

#endif
