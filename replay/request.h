/* What a replay is asked to do. */
#ifndef ST_REQUEST_H
#define ST_REQUEST_H

#include "base/log.h"

typedef struct {
    bool has_rank, has_event, in_pdb;
    int64_t rank;  /* the only one that gets the tool and the breakpoint */
    int64_t event; /* of the last step, before which the breakpoint is */
} st_debugging;

/* The user's choices, which hold for every replay that one command runs. */
typedef struct {
    char *const *command; /* instead of the recorded one, or NULL */
    const char *withhold; /* classes of state that are not restored, separated by commas, or NULL */
    const char *under;    /* the shell words of a tool that runs the command, or NULL */
    const char *launcher; /* the shell words that run a command on each node, or NULL for this machine */
    int64_t nodes;        /* how many copies of that command they start, or 0 if the user did not say */
    int64_t deadline;     /* the steady time at which a trial is ended, as having timed out; or 0 */
    double patience;      /* the seconds of silence after which it is ended as hung, or 0 */
    bool rounding;        /* measure each hashed operator against fp64 */
    bool no_jump, allow_network, verbose, on_stream;
    st_debugging debugging;
} st_replay_options;

/* What fresh memory holds in the hashed steps. */
typedef enum {
    ST_FILL_AS_USUAL,
    ST_FILL_ZEROS,
    ST_FILL_ONES, /* every bit, which makes a NaN or -1 */
} st_fill;

typedef struct {
    st_replay_options options;
    /* The steps whose events are wanted. Of the first, what precedes its loop top may be left out. */
    int64_t first, last;
    bool from_top; /* and is left out, where the first has a snapshot */
    bool host_events;
    bool trail;     /* log the lines that run */
    bool deadlocks; /* the ranks are known to part in the last step, which need not end */
    bool may_fail;  /* the last step may crash or hang although the recording did not */
    bool has_rank;
    bool alone;   /* that rank runs without its peers: see replay/alone.h */
    bool gathers; /* all ranks run, and keep what that rank received, or without one what each did */
    int64_t rank; /* that the result describes, and that an experiment changes */
    const char *const *variables; /* for that rank's environment: names and values in turn, then NULL */

    /* For experiments on steps whose fidelity is known. */
    bool once; /* one trial, which is either exact or diverged */
    st_fill fill;
    const st_log *watches; /* see ST_ENV_WATCHES */
    bool closely, undo;
    /* Whether the job is to keep its own value at a model call. A restore would hide the experiment's effect.
     */
    bool (*keeps_own)(const void *context, const st_entry *point, uint16_t role, const char *name);
    const void *context;
} st_request;

#endif
