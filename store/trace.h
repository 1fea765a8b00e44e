/* A trace: making one, ending it, and opening it for reading. */
#ifndef ST_TRACE_H
#define ST_TRACE_H

#include "store/node.h"

typedef struct {
    bool hides_steps;
    int64_t rank, first, last; /* those steps; `last` is INT64_MAX if the rank's end is among them */
    char *message;
} st_damage;

typedef struct {
    st_store store;
    ST_ARRAY(st_node) nodes;

    /* One attempt is open: the last that finished a step, or else the last, unless another was asked for. */
    size_t attempts;
    int64_t attempt;
    bool superseded; /* it is earlier than that one, so it has no end and no stall, and is not running */
    st_ranks ranks, other_ranks;
    int64_t world_size; /* as its ranks' launches say */
    st_numbers missing; /* its ranks that have no files */

    /* These are merged over the attempt's nodes. */
    st_log run;   /* one entry: the recorded command and the options */
    st_log end;   /* one entry once the command has ended: the status of the first to fail, or of the last */
    st_log stall; /* one entry while the job is or was hung: the first node's to notice */
    bool running;

    /* Whoever sets this answers for what is left out: see store/damage.h. */
    bool tolerates_damage;
    ST_ARRAY(st_damage) damage;

    /* The keys of buffers that a replay has shown to start with unwritten memory. Runs differ in them anyway.
     */
    st_map unwritten;
} st_trace;

/* What a `record` knows of a run that others may join. */
typedef struct {
    char run[ST_RUN_ID_SIZE];
    char seat[48];                  /* its place in the run, as part of a file name */
    int64_t requeues;               /* how often the scheduler has started the run before */
    int64_t writers, local_writers; /* how many `record`s the run and this machine have, as far as is known */
    enum {
        ST_REJOINS_NEVER,      /* whoever had this seat since the last requeue was of another run */
        ST_REJOINS_UNFINISHED, /* unless it had the same command and has not succeeded */
        ST_REJOINS_ALWAYS,
    } rejoining;
} st_identity;

/* Makes `path`, which must be new or empty, a trace. The run counts as running until `lock` is closed. */
bool st_trace_create(st_store *store, const char *path, const st_log *run, int *lock, st_error *error);

/* The same, but `path` may hold other nodes of this run. The store is this node's directory. */
bool st_trace_join(st_store *store, const char *path, const st_identity *identity, st_log *run, int *lock,
                   st_error *error);

/* `wait_status` is as waitpid gives it. `interrupted` is when the command was asked to end, or 0. */
bool st_trace_end(const st_store *store, int wait_status, int64_t interrupted, st_error *error);

/* Close it even if these fail. After damage it can still be verified. An attempt of -1 is the usual one. */
bool st_trace_open(st_trace *trace, const char *path, st_error *error);
bool st_trace_open_attempt(st_trace *trace, const char *path, int64_t attempt, st_error *error);
/* Only what was written to a store that st_trace_create or st_trace_join made. */
bool st_trace_open_own(st_trace *trace, const st_store *store, st_error *error);
void st_trace_close(st_trace *trace);

/* NULL if there is no such rank. */
const st_rank *st_trace_rank(const st_trace *trace, int64_t number);

/* Whether the node ran ranks of the open attempt. In a trace without ranks, all count. */
bool st_trace_involves(const st_trace *trace, const st_node *node);

/* An option of the run, or the "status" or "signal" of its end. */
int64_t st_trace_figure(const st_log *log, const char *name, int64_t missing);

/* Adds a message for each file that the trace should have and lacks. Without `all`, it passes over
 * snapshots, and over the ranks in `missing`. */
void st_trace_find_missing(const st_trace *trace, bool all, st_strings *problems);

/* Lost records at the end would otherwise look like a shorter run. */
bool st_trace_has_all_records(const st_trace *trace, st_error *error);

/* In a replay, the others would wait for a missing rank. */
bool st_trace_has_all_ranks(const st_trace *trace, st_error *error);

/* Adds notes on missing ranks, nodes without an end, and restarts. */
void st_trace_describe(const st_trace *trace, st_strings *notes);

#endif
