#include "cli/nightly.h"

#include <stdlib.h>

static st_nightly_arguments given;
static int64_t steps;
static bool is_nondeterministic;

static int run(const st_arguments *arguments, st_error *error)
{
    st_commits_order order = {
        arguments->traces[0],
        arguments->traces[1],
        {arguments->command, .hang_timeout = arguments->hang_timeout, .deterministic = !is_nondeterministic},
        given.build,
        given.links,
        steps,
        st_nightly_replay_options(arguments)};
    st_commits_result result = {0};
    char *range = st_format("%s..%s", order.good, order.bad);
    bool done = st_nightly_begin(arguments, &given, error) && st_search_commits(&result, &order, error);
    st_ci_summary summary = st_nightly_end(arguments, &given, "commits", range, done ? NULL : error->text);
    int status = done ? st_exit_status(&result.ruling.verdict) : -1;
    if (done && !st_report_commits(arguments->reporter, &result, &arguments->summaries, summary, error)) {
        st_say("%s", error->text);
        status = ST_EXIT_USAGE;
    }
    st_commits_result_free(&result);
    free(range);
    return status;
}

const st_command st_commits_command = {
    .name = "commits",
    .help =
        "Usage: steptrace commits GOOD_COMMIT BAD_COMMIT [OPTIONS] -- CMD\n\n"
        "Finds the commit that changed the job's results, and the step, rank, kernel and line. CMD runs in\n"
        "worktrees that are removed afterwards, and commits that do not run are skipped.\n\n"
        "  --steps N        compare the first N steps (default: all of the good commit's)\n"
        "  --no-deterministic  leave PyTorch's deterministic algorithms off\n" ST_NIGHTLY_HELP "\nExample:\n"
        "  steptrace commits v1.4 HEAD --steps 100 -- python train.py\n",
    .options = ST_NIGHTLY_OPTIONS,
    .own = (const st_option[]){ST_NIGHTLY_OWN(given),
                               {"steps", ST_TAKES_POSITIVE, .place = &steps},
                               {"no-deterministic", .place = &is_nondeterministic},
                               {0}},
    .takes_command = true,
    .least_traces = 2,
    .most_traces = 2,
    .operands = "a good and a bad commit",
    .run = run,
};
