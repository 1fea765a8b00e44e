#include "bisect/diff.h"
#include "base/text.h"
#include "bisect/damaged.h"
#include "cli/cli.h"

#include <stdlib.h>

static int run(const st_arguments *arguments, st_error *error)
{
    st_trace good;
    st_trace bad = {0};
    st_verdict verdict = {0};
    st_difference difference = {0};
    bool bad_failed;
    bool read =
        st_trace_open(&good, arguments->traces[0], error) && st_trace_open(&bad, arguments->traces[1], error);
    good.tolerates_damage = bad.tolerates_damage = true;
    read = read && st_diff(&verdict, &difference, &good, &bad, &bad_failed, error) &&
           st_heed_damage(&verdict, &good, error) && st_heed_damage(&verdict, &bad, error);
    if (verdict.conclusion == ST_FOUND)
        verdict.next = st_quote(
            (const char *[]){"steptrace", "bisect", arguments->traces[0], arguments->traces[1], NULL});
    if (read)
        arguments->reporter->verdict(&verdict);
    int status = read ? st_exit_status(&verdict) : -1;
    st_difference_free(&difference);
    st_verdict_free(&verdict);
    st_trace_close(&good);
    st_trace_close(&bad);
    return status;
}

const st_command st_diff_command = {
    .name = "diff",
    .help = "Usage: steptrace diff GOOD BAD [--json]\n\n"
            "Finds the first step where two traces' inputs, losses or state differ. Runs nothing.\n"
            "Either may be a baseline.\n\n"
            "Example:\n"
            "  steptrace diff last-week today\n",
    .options = "json",
    .least_traces = 2,
    .most_traces = 2,
    .run = run,
};
