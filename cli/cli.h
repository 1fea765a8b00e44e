/* The subcommands, and the arguments that they are given. */
#ifndef ST_CLI_H
#define ST_CLI_H

#include "report/summary.h"

enum {
    ST_EXIT_OK = 0,
    ST_EXIT_FINDING = 1,
    ST_EXIT_USAGE = 2,
    ST_EXIT_INCONCLUSIVE = 125
};

typedef struct {
    const char *name;
    enum {
        ST_TAKES_NOTHING, /* sets a bool */
        ST_TAKES_TEXT,    /* a const char *, which is not blank */
        ST_TAKES_COUNT,   /* an int64_t from 0 up */
        ST_TAKES_POSITIVE,
        ST_TAKES_SIZE,
        ST_TAKES_SECONDS, /* a double */
    } takes;
    void *place;
    const char *wanted;                 /* what a text is to be, as in "a directory" */
    bool (*is_valid)(const char *text); /* may be NULL */
} st_option;

/* What several subcommands take. */
typedef struct {
    const st_reporter *reporter;
    const char *traces[2];
    size_t trace_count;
    char **command; /* after "--", or NULL */

    int64_t step, from, rank, event, attempt, pdb, debug_rank; /* -1 unless given */
    st_replay_options replay;
    bool list;
    st_summary_files summaries;

    const char *output, *events, *run_id;
    int64_t snapshot_every, disk_budget;
    double hang_timeout;
    bool kill_on_hang, deterministic, launch_ring;
} st_arguments;

typedef struct {
    const char *name, *help;
    const char *options;  /* the names of those in cli/arguments.c, separated by spaces */
    const st_option *own; /* those that it alone takes, up to one without a name; or NULL */
    bool takes_command;
    size_t least_traces, most_traces;
    const char *operands; /* what those are, if not traces */
    /* Returns the exit status, or -1 with `error` set. */
    int (*run)(const st_arguments *arguments, st_error *error);
} st_command;

/* `argv` starts at the subcommand's name. Sets `wants_help` rather than going on, if it was asked for. */
bool st_parse_arguments(st_arguments *arguments, const st_command *command, int argc, char **argv,
                        bool *wants_help, st_error *error);

/* Opens the attempt that was asked for in one of the traces. Close it even if this fails. */
bool st_open_argument(st_trace *trace, const st_arguments *arguments, size_t index, st_error *error);

/* Refuses an -o that exists or cannot be made, before anything has run. */
bool st_check_new_path(const char *path, bool is_directory, st_error *error);

static inline int st_exit_status(const st_verdict *verdict)
{
    return verdict->conclusion == ST_CLEAN   ? ST_EXIT_OK
           : verdict->conclusion == ST_FOUND ? ST_EXIT_FINDING
                                             : ST_EXIT_INCONCLUSIVE;
}

static inline int st_replay_status(const st_replay *replay)
{
    if (replay->fidelity == ST_DIVERGED)
        return ST_EXIT_FINDING;
    return replay->rounding ? st_exit_status(replay->rounding) : ST_EXIT_OK;
}

#define ST_ATTEMPT_HELP "  --attempt N      an earlier start of a job that was restarted, counted from 0\n"

#define ST_SUMMARY_OPTIONS "junit markdown"

#define ST_SUMMARY_HELP \
    "  --junit FILE     also write the verdict as JUnit XML\n" \
    "  --markdown FILE  also append the verdict to a Markdown job summary\n"

#define ST_REPLAY_OPTIONS "json attempt launcher nodes no-jump allow-network verbose"

#define ST_REPLAY_HELP \
    ST_ATTEMPT_HELP \
    "  --launcher WORDS run the ranks on several nodes, such as 'srun -N 2 --ntasks-per-node 1'\n" \
    "  --nodes N        how many copies the launcher starts, if it is not srun or mpirun\n" \
    "  --no-jump        run the loop from its start instead of jumping to a snapshot\n" \
    "  --allow-network  let the job connect beyond its own ranks\n" \
    "  --verbose        show the job's output\n" \
    "  --json           print one JSON object\n"

#endif
