/* A pack: one rank's step in one file, with its tape, its events and the verdict. */
#ifndef ST_PACK_H
#define ST_PACK_H

#include "bisect/verdict.h"
#include "replay/tape.h"

/* An event that a run of the pack does not compute. */
typedef struct {
    const st_entry *event;
    const char
        *why; /* "collective", "compiled", "native", "dataset", "start-up", "custom" or "unsupported" */
} st_applied;

typedef struct {
    uint64_t start; /* state, inputs and generators: read in the step, and made before it or by host code */
    uint64_t received; /* from collectives */
    uint64_t effects;  /* of other events that are applied as data */
    uint64_t changed;  /* between two events, by code that is no operator */
    uint64_t kept;     /* on request, and the results of custom operators */
} st_pack_bytes;

typedef struct {
    const char *shown; /* its path as the user typed it */
    st_log log;
    int64_t step, rank, events;
    uint64_t size;
    st_fidelity fidelity;    /* of the replay that made it, against the recording */
    const st_entry *failing; /* or NULL */
    int64_t event;           /* the ordinal of that, or -1 */
    bool has_verdict;
    st_verdict verdict;
    ST_ARRAY(st_applied) applied;
    st_strings custom;         /* the names of operators that PyTorch does not bring */
    const st_entry *disturbed; /* the first event before which memory had `changed`, or NULL */
    st_pack_bytes bytes;
    st_strings notes;
} st_pack;

/* Any regular file counts, since a trace is a directory. */
bool st_is_pack(const char *path);

/* Checks every byte. Close the pack even if this fails. */
bool st_pack_open(st_pack *pack, const char *path, st_error *error);
void st_pack_close(st_pack *pack);

/* Either may be -1. */
bool st_pack_has(const st_pack *pack, int64_t step, int64_t rank, st_error *error);

/* The event as a finding: of the verdict's kind if that names it. The caller frees it. */
st_finding st_pack_failure(const st_pack *pack);

typedef struct {
    const char *path;   /* which must not exist */
    int64_t step, rank; /* -1 for those of the verdict */
    const char *keep;   /* as for st_tape_record */
    st_replay_options options;
} st_pack_order;

/* Replays the step, and first bisects a failed run that has no verdict yet. */
bool st_pack_make(st_trace *trace, const st_pack_order *order, st_error *error);

typedef struct {
    st_replay replay;       /* of one rank, against the pack's events */
    int64_t ran;            /* events that were computed again */
    bool was_computed;      /* the failing one is among them */
    bool was_moved;         /* from a GPU to the CPU */
    st_strings differences; /* in versions, hardware and switches */
} st_pack_run;

/* Free the result even if this fails. */
bool st_pack_replay(st_pack_run *result, const st_pack *pack, const st_runner *runner, st_error *error);
void st_pack_run_free(st_pack_run *result);

#endif
