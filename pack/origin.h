/* A trace or a pack, as a place to take tensors from. */
#ifndef ST_ORIGIN_H
#define ST_ORIGIN_H

#include "bisect/saved.h"
#include "pack/pack.h"

typedef struct {
    const char *shown;
    bool is_pack;
    st_pack pack;
    st_trace trace;
    st_saved saved;
    int64_t step, rank;
    bool is_alone; /* the user chose the rank, so a replay runs it without its peers if it can */
} st_origin;

/* A step or rank of -1 is the verdict's, and the step stays -1 without one. Close it even if this fails. */
bool st_origin_open(st_origin *origin, const char *path, int64_t attempt, int64_t step, int64_t rank,
                    st_error *error);
void st_origin_close(st_origin *origin);

/* The verdict's first finding in that step and on that rank, or NULL. */
const st_finding *st_origin_finding(const st_origin *origin);

typedef struct {
    int64_t step;
    double loss; /* the mean of its micro-batches' */
    int64_t losses;
    bool has_snapshot, is_finished;
} st_step_row;

typedef ST_ARRAY(st_step_row) st_step_rows;

/* The rank's steps. The caller frees the items. */
bool st_origin_steps(st_origin *origin, st_step_rows *rows, st_error *error);

/* Fills an empty log with one entry, which has the step's stored tensors whose names match a glob. */
bool st_origin_values(st_origin *origin, const char *pattern, st_log *values, st_error *error);

/* Fills an empty log with the step's events, if any are stored. */
bool st_origin_events(st_origin *origin, st_log *events, st_error *error);

typedef struct {
    st_replay replay;
    const st_entry
        *event; /* in the replay's log, with the bytes of its operands; NULL if none was asked for */
} st_capture;

/* Replays the step, and keeps the operands of an event unless that is -1. `hook` names an observer, or is
 * NULL. Free the result's replay even if this fails. */
bool st_origin_capture(st_origin *origin, int64_t event, const char *hook, const st_replay_options *options,
                       st_capture *capture, st_error *error);

/* Fills an empty log with one entry, which has an event's operands as "read/self" or "wrote/result". */
void st_name_operands(st_log *values, const st_log *log, const st_entry *event);

#endif
