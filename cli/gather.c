#include "cli/cli.h"
#include "report/gathering.h"

static int run(const st_arguments *arguments, st_error *error)
{
    if (arguments->step < 0) {
        st_error_set(error, "gather needs --step N. Next: steptrace gather --help");
        return -1;
    }
    st_trace trace;
    st_gathering result = {0};
    st_request request = {.options = arguments->replay,
                          .first = arguments->step,
                          .last = arguments->step,
                          .has_rank = arguments->rank >= 0,
                          .rank = arguments->rank < 0 ? 0 : arguments->rank};
    bool ran =
        st_open_argument(&trace, arguments, 0, error) && st_gather_payloads(&result, &trace, &request, error);
    if (ran)
        st_report_gathering(arguments->reporter, &trace, arguments->step, &result);
    int status = !ran ? -1 : result.ranks.count ? ST_EXIT_OK : ST_EXIT_FINDING;
    st_gathering_free(&result);
    st_trace_close(&trace);
    return status;
}

const st_command st_gather_command = {
    .name = "gather",
    .help = "Usage: steptrace gather DIR --step N [OPTIONS] [-- CMD]\n\n"
            "Replays a step once on all ranks, and adds to the trace what each of them received from the\n"
            "others. Any one rank can then replay the whole step alone, on one machine. Exits with 1, and\n"
            "adds nothing, if the replay diverges.\n\n"
            "  --step N         the step, counted from 0\n"
            "  --rank R         keep only what this rank received\n" ST_REPLAY_HELP "\n"
            "Example:\n"
            "  steptrace gather run --step 14 --launcher 'srun -N 8 --ntasks-per-node 1'\n"
            "  steptrace replay run --step 14 --rank 37\n",
    .options = ST_REPLAY_OPTIONS " step rank",
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
