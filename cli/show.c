#include "cli/cli.h"

static int run(const st_arguments *arguments, st_error *error)
{
    st_trace trace;
    st_outcome outcome = {0};
    bool read = st_open_argument(&trace, arguments, 0, error) && st_outcome_read(&outcome, &trace, error);
    if (read)
        arguments->reporter->outcome(&trace, &outcome);
    st_outcome_free(&outcome);
    st_trace_close(&trace);
    return read ? ST_EXIT_OK : -1;
}

const st_command st_show_command = {
    .name = "show",
    .help = "Usage: steptrace show DIR [--attempt N] [--json]\n\n"
            "Prints a trace's steps, ranks, status and symptom, also while the job runs.\n"
            "\nExample:\n  steptrace show run\n",
    .options = "json attempt",
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
