#include "base/text.h"
#include "cli/cli.h"

static int run(const st_arguments *arguments, st_error *error)
{
    st_trace trace;
    st_verification result = {0};
    bool checked = st_trace_open(&trace, arguments->traces[0], error) && st_verify(&result, &trace, error);
    if (!checked && error->damage) {
        ST_ADD(result.problems, st_format("%s", error->text));
        checked = true;
    }
    if (checked)
        arguments->reporter->verification(arguments->traces[0], &result);
    if (checked && trace.missing.count)
        st_say("only the ranks that have files were checked. Next: steptrace show %s", arguments->traces[0]);
    int status = !checked ? -1 : result.problems.count ? ST_EXIT_FINDING : ST_EXIT_OK;
    st_strings_free(&result.problems);
    st_trace_close(&trace);
    return status;
}

const st_command st_verify_command = {
    .name = "verify",
    .help = "Usage: steptrace verify DIR [--json]\n\n"
            "Checks every byte of a trace against its digests, and that no file is missing.\n"
            "Exits with 1 if the trace is damaged.\n"
            "\nExample:\n  steptrace verify run\n",
    .options = "json",
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
