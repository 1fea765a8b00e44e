#include "cli/cli.h"
#include "replay/alone.h"
#include "report/fix.h"

static bool jumps;

static bool check_options(const st_trace *trace, const st_arguments *arguments, st_error *error)
{
    if (jumps && arguments->replay.no_jump)
        return st_fail(error, "--jump and --no-jump contradict each other. Next: leave one out");
    if (arguments->step >= 0 && arguments->from > arguments->step)
        return st_fail(error, "--from is later than --step. Next: steptrace try --help");
    return arguments->rank < 0 || st_check_rank(trace, arguments->rank, error);
}

static int run(const st_arguments *arguments, st_error *error)
{
    static const int statuses[] = {[ST_GONE] = ST_EXIT_OK,
                                   [ST_STILL_THERE] = ST_EXIT_FINDING,
                                   [ST_REPLACED] = ST_EXIT_FINDING,
                                   [ST_UNTOLD] = ST_EXIT_INCONCLUSIVE};
    st_trace trace;
    st_fix fix = {0};
    st_fix_request request = {arguments->replay, arguments->from, arguments->step, arguments->rank, jumps};
    bool done = st_open_argument(&trace, arguments, 0, error) && check_options(&trace, arguments, error) &&
                st_try_fix(&fix, &trace, &request, error);
    if (done)
        st_report_fix(arguments->reporter, &fix);
    int status = done ? statuses[fix.fate] : -1;
    st_fix_free(&fix);
    st_trace_close(&trace);
    return status;
}

const st_command st_try_command = {
    .name = "try",
    .help = "Usage: steptrace try DIR [OPTIONS] [-- CMD]\n\n"
            "Runs the steps of a recorded failure with your edited code, or with CMD, and says whether\n"
            "the failure is gone and where the steps first differ. Run bisect before you edit. Exits\n"
            "with 0 if it is gone, 1 if it is there or the job fails otherwise, 125 if that is unclear.\n\n"
            "  --step N         the last step to run; by default the symptom's\n"
            "  --from M         the first step to judge; by default the cause's\n"
            "  --rank R         the rank whose difference to show; by default the cause's\n"
            "  --jump           jump to the step first, even if the loop gets there quickly\n" ST_REPLAY_HELP
            "\nExample:\n  steptrace try run -- python train.py --loss-dtype float32\n",
    .options = ST_REPLAY_OPTIONS " step from rank",
    .own = (const st_option[]){{"jump", .place = &jumps}, {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
