/* Reads a rank's records a step at a time, holding one segment in memory. */
#ifndef ST_CURSOR_H
#define ST_CURSOR_H

#include "store/trace.h"

typedef struct {
    st_log log; /* the entries of the step that was read last */
    int64_t step;
    bool failed;

    st_trace *trace;
    const st_rank *rank;
    int64_t first_step;
    bool skips_damage;
    st_log segment;
    size_t next_segment, next_entry;
} st_cursor;

void st_cursor_open(st_cursor *cursor, st_trace *trace, const st_rank *rank, int64_t first_step);
/* From step 0, and past damaged segments if the trace tolerates them. */
void st_cursor_open_readable(st_cursor *cursor, st_trace *trace, const st_rank *rank);
void st_cursor_close(st_cursor *cursor);

/* False at the end, or with `failed` set on an error. */
bool st_cursor_next(st_cursor *cursor, st_error *error);

/* Moves both to their next step, past any that the disk budget has dropped from one of them. */
bool st_cursors_next(st_cursor *a, st_cursor *b, st_error *error);

/* The first of these steps of which some rank has less than `least`, or -1. */
int64_t st_trace_first_lacking(const st_trace *trace, int64_t first, int64_t last, st_kept least);

/* Whether the disk budget dropped the step before this one, so that what is first seen here may be older. */
static inline bool st_trace_follows_dropped(const st_trace *trace, int64_t step)
{
    return st_trace_first_lacking(trace, step - 1, step - 1, ST_KEPT_DIGESTS) >= 0;
}

/* Appends the entries of steps `first` to `last`. */
bool st_read_steps(st_trace *trace, const st_rank *rank, int64_t first, int64_t last, st_log *log,
                   st_error *error);

/* The first entry of this kind in a step, or NULL. A step of -1 stands for any. */
const st_entry *st_find_entry(const st_log *log, int64_t step, uint32_t kind);

/* A step's point with this ordinal, or NULL. */
const st_entry *st_find_point(const st_log *log, int64_t step, int32_t ordinal);

#endif
