#include "report/flaky.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/cli.h"
#include "replay/alone.h"

enum {
    MOST_TIMES = 1000
};

static int64_t times = 20;
static double time_limit;

static bool repeat(st_flakiness *result, st_trace *trace, const st_arguments *arguments, st_error *error)
{
    if (arguments->rank >= 0 && !st_can_run_alone(trace, arguments->step, arguments->rank, error))
        return false;
    st_request request = {.options = arguments->replay,
                          .first = arguments->step,
                          .last = arguments->step,
                          .has_rank = arguments->rank >= 0,
                          .alone = arguments->rank >= 0,
                          .rank = arguments->rank};
    request.options.patience = arguments->hang_timeout;
    request.options.deadline = time_limit > 0 ? st_steady_time() + (int64_t)(time_limit * ST_SECOND) : 0;
    return st_flaky_run(result, trace, &request, times, error);
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (arguments->step < 0 || times < 2 || times > MOST_TIMES) {
        st_error_set(error,
                     "flaky needs --step N, and takes --times from 2 to %d. Next: steptrace flaky --help",
                     MOST_TIMES);
        return -1;
    }
    st_trace trace;
    st_flakiness result = {0};
    bool ran = st_open_argument(&trace, arguments, 0, error) && repeat(&result, &trace, arguments, error);
    if (ran)
        st_report_flakiness(arguments->reporter, &result);
    int status = ran ? st_exit_status(&result.verdict) : -1;
    st_flakiness_free(&result);
    st_trace_close(&trace);
    return status;
}

const st_command st_flaky_command = {
    .name = "flaky",
    .help = "Usage: steptrace flaky DIR --step N [OPTIONS] [-- CMD]\n\n"
            "Replays one step again and again, says how often and in what ways it fails, and names the\n"
            "first event that splits the passes from the failures. Exits with 1 if it finds one.\n\n"
            "  --step N         the step, counted from 0\n"
            "  --times K        how many repeats, up to 1000; the default is 20\n"
            "  --time-limit S   stop after S seconds, and judge the repeats that have ended\n"
            "  --hang-timeout S count a repeat as hung after S seconds without progress\n"
            "  --rank R         run this rank alone, after steptrace gather\n"
            "  --on-stream      do not wait for each launch, since that hides races between "
            "streams\n" ST_REPLAY_HELP "\nExample:\n  steptrace flaky run --step 14 --times 50 --on-stream\n",
    .options = ST_REPLAY_OPTIONS " step rank on-stream hang-timeout",
    .own = (const st_option[]){{"times", ST_TAKES_POSITIVE, .place = &times},
                               {"time-limit", ST_TAKES_SECONDS, .place = &time_limit},
                               {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
