#include "base/files.h"
#include "base/text.h"
#include "bisect/damaged.h"
#include "bisect/saved.h"
#include "bisect/search.h"
#include "bisect/stored.h"
#include "cli/cli.h"
#include "store/baseline.h"

/* `verdict` is NULL if the search ended with `error`. */
static int conclude(const st_arguments *arguments, const st_verdict *verdict, int64_t began,
                    const st_error *error)
{
    if (verdict)
        arguments->reporter->verdict(verdict);
    st_ci_summary summary = {.command = "bisect",
                             .subject = arguments->traces[arguments->trace_count - 1],
                             .verdict = verdict,
                             .failure = error->text,
                             .seconds = (double)(st_steady_time() - began) / ST_SECOND};
    st_error unwritten = {0};
    bool written = st_summary_write(&arguments->summaries, &summary, &unwritten);
    if (!written)
        st_say("%s", unwritten.text);
    return !verdict ? -1 : written ? st_exit_status(verdict) : ST_EXIT_USAGE;
}

static bool open_tolerantly(st_trace *trace, const st_arguments *arguments, size_t index, st_error *error)
{
    return trace->tolerates_damage = st_open_argument(trace, arguments, index, error);
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!st_summary_prepare(&arguments->summaries, error))
        return -1;
    int64_t began = st_steady_time();
    st_trace first;
    st_trace second = {0};
    st_verdict verdict = {0};
    bool done = open_tolerantly(&first, arguments, 0, error);
    if (done && arguments->trace_count == 1 && arguments->replay.rounding)
        done = st_fail(error, "--rounding compares two runs. Next: steptrace replay DIR --step N --rounding");
    else if (done && arguments->trace_count == 1)
        done = st_bisect_one(&verdict, &first, &arguments->replay, error);
    else if (done && arguments->command)
        done = st_fail(error,
                       "two runs have a command each, so bisect takes none. Next: leave out what follows --");
    else if (done)
        done = open_tolerantly(&second, arguments, 1, error) &&
               (st_trace_is_baseline(&first) || st_trace_is_baseline(&second)
                    ? st_bisect_stored
                    : st_bisect_two)(&verdict, &first, &second, &arguments->replay, error);
    done = done && st_heed_damage(&verdict, &first, error) && st_heed_damage(&verdict, &second, error);
    if (done) {
        bool has_two = arguments->trace_count == 2;
        st_verdict_save(&verdict, has_two ? &second : &first, has_two ? &first : NULL);
    }
    int status = conclude(arguments, done ? &verdict : NULL, began, error);
    st_verdict_free(&verdict);
    st_trace_close(&first);
    st_trace_close(&second);
    return status;
}

const st_command st_bisect_command = {
    .name = "bisect",
    .help = "Usage: steptrace bisect DIR [OPTIONS] [-- CMD]\n"
            "       steptrace bisect GOOD BAD [OPTIONS]\n\n"
            "Finds the cause of one run's failure, or where two runs part. It replays the steps in\n"
            "question, with the job's writes going to a scratch directory.\n\n"
            "  --rounding       of two runs, blame only what rounding does not explain. This is the\n"
            "                   default where versions, hardware or thread counts differ\n" ST_SUMMARY_HELP
                ST_REPLAY_HELP
            "\nExample:\n  steptrace bisect run\n  steptrace bisect last-week today --junit steptrace.xml\n",
    .options = ST_REPLAY_OPTIONS " rounding " ST_SUMMARY_OPTIONS,
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 2,
    .run = run,
};
