#include "cli/nightly.h"

static st_nightly_arguments given;
static bool accepts, rebuilds;

static int run(const st_arguments *arguments, st_error *error)
{
    st_check_order order = {arguments->traces[0],
                            arguments->command,
                            arguments->output,
                            given.build,
                            given.links,
                            st_nightly_replay_options(arguments),
                            arguments->hang_timeout,
                            accepts,
                            rebuilds};
    st_check_result result = {0};
    bool done = st_nightly_begin(arguments, &given, error) &&
                (rebuilds || !(given.build || given.links) ||
                 st_fail(error, "--build and --link prepare the worktree of --rebuild. Next: add that, or "
                                "build before the check")) &&
                st_check_job(&result, &order, error);
    st_ci_summary summary = st_nightly_end(arguments, &given, "check", order.good, done ? NULL : error->text);
    int status = !done ? -1 : result.was_accepted ? ST_EXIT_OK : st_exit_status(&result.ruling.verdict);
    if (done && !st_report_check(arguments->reporter, &result, &arguments->summaries, summary, error)) {
        st_say("%s", error->text);
        status = ST_EXIT_USAGE;
    }
    st_ruling_free(&result.ruling);
    return status;
}

const st_command st_check_command = {
    .name = "check",
    .help = "Usage: steptrace check GOOD [OPTIONS] -- CMD\n\n"
            "Runs CMD against a baseline or a trace, stops it at the first step that differs, and names the\n"
            "first event that does. Exits with 1 if the code changed the result or the job newly fails, and "
            "with\n"
            "125 if the job does not run, is not deterministic, or has another environment.\n\n"
            "  -o, --output DIR keep the new run's trace, with the verdict\n"
            "  --accept         let the run go on, and make it the baseline unless it fails\n"
            "  --rebuild        get events that the baseline lacks by running its commit in a "
            "worktree\n" ST_NIGHTLY_HELP "\nExample:\n"
            "  steptrace check ci/baseline --time-limit 1800 --junit steptrace.xml -- python train.py\n"
            "  git bisect run steptrace check /tmp/baseline -- python train.py\n",
    .options = "output " ST_NIGHTLY_OPTIONS,
    .own =
        (const st_option[]){
            ST_NIGHTLY_OWN(given), {"accept", .place = &accepts}, {"rebuild", .place = &rebuilds}, {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .operands = "a baseline or a trace",
    .run = run,
};
