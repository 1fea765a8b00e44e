/* A trace: making one, ending it, and opening it for reading. */
#ifndef ST_TRACE_H
#define ST_TRACE_H

#include "store/rank.h"

typedef struct {
    st_store store;
    st_log run;   /* one entry: the recorded command and the options */
    st_log end;   /* one entry once the command has ended: its status, and the files to expect */
    st_log stall; /* one entry while the job is or was hung */
    bool running;
    size_t attempts;
    ST_ARRAY(st_rank) ranks; /* of the last attempt that finished a step, or else of the last one */
    ST_ARRAY(st_rank) other_ranks;
} st_trace;

/* Makes `path`, which must be new or empty, a trace. The run counts as running until `lock` is closed. */
bool st_trace_create(st_store *store, const char *path, const st_log *run, int *lock, st_error *error);

/* `wait_status` is as waitpid gives it. */
bool st_trace_end(const st_store *store, int wait_status, st_error *error);

/* Close it even if this fails. */
bool st_trace_open(st_trace *trace, const char *path, st_error *error);
void st_trace_close(st_trace *trace);

/* NULL if there is no such rank. */
const st_rank *st_trace_rank(const st_trace *trace, int64_t number);

/* An option of the run, or the "status" or "signal" of its end. */
int64_t st_trace_figure(const st_log *log, const char *name, int64_t missing);

/* Adds a message for each file that the trace should have and lacks. */
void st_trace_find_missing(const st_trace *trace, bool snapshots_too, st_strings *problems);

/* Lost records at the end would otherwise look like a shorter run. */
bool st_trace_has_all_records(const st_trace *trace, st_error *error);

#endif
