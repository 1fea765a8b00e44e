/* A tape: a step's operators written down whole, among its events, so that PyTorch alone can run them again.
 * docs/packs.md describes the entries. */
#ifndef ST_TAPE_H
#define ST_TAPE_H

#include "replay/replay.h"
#include "replay/trial.h"

/* The adapter's modules that observe each event, separated by commas. */
#define ST_ENV_HOOK "STEPTRACE_HOOK"

enum {
    ST_TAPE_ENTRY = 31
};

/* In `reserved` of the events of a run. */
enum {
    ST_TAPE_RAN = 1,
    ST_TAPE_APPLIED /* its effects were taken from the tape */
};

/* A checked replay whose log holds the tape of `request->last` on `request->rank`. `keep` is NULL, "all", or
 * ordinals as in "12,40": all operands of those events are stored, and a run goes on from their recorded
 * outputs. Free the result even if this fails. */
bool st_tape_record(st_replay *replay, st_trace *trace, const st_request *request, const char *keep,
                    st_error *error);

typedef struct {
    st_replay_options options;    /* its command is the interpreter, or NULL */
    const char *device;           /* "cpu", or NULL */
    const char *imports;          /* modules that register custom operators, separated by commas, or NULL */
    const char *const *variables; /* names and values in turn, then NULL; may be NULL */
    double patience;              /* the seconds of silence after which the run counts as stuck, or 0 */
} st_runner;

/* Runs the tape in a log, isolated. The one rank of the result has events with the steps, ordinals and places
 * of those in `tape`. Free it even if this fails. */
bool st_tape_run(st_trial *result, const st_log *tape, const st_runner *runner, st_error *error);

/* Whether a run took a GPU's tape to the CPU. */
bool st_tape_was_moved(const st_log *run);

/* The ordinal of the event that an entry of the tape belongs to, or -1. */
int32_t st_tape_event(const st_log *log, const st_entry *entry);

/* A step's outermost events, from their ordinals to their places in the log. Free it with st_map_free. */
st_map st_index_work(const st_log *log, int64_t step);

#endif
