#include "bisect/rounding_replay.h"
#include "cli/debugging.h"
#include "cli/pack.h"
#include "replay/alone.h"

static st_runner runner;

static int run(const st_arguments *arguments, st_error *error)
{
    if (st_is_pack(arguments->traces[0]))
        return st_replay_pack(arguments, &runner, error);
    if (runner.device || runner.imports) {
        st_error_set(error,
                     "--device and --import are for a pack. Next: steptrace pack DIR -o FILE makes one");
        return -1;
    }
    if (arguments->step < 0 || arguments->from > arguments->step) {
        st_error_set(error,
                     "replay needs --step N, no earlier than any --from. Next: steptrace replay --help");
        return -1;
    }
    st_trace trace;
    st_replay replay = {0};
    st_verdict rounding = {0};
    int64_t first = arguments->from < 0 ? arguments->step : arguments->from;
    st_request request = {.options = arguments->replay, .first = first, .last = arguments->step};
    request.alone = request.has_rank = arguments->rank >= 0;
    request.rank = request.has_rank ? arguments->rank : 0;
    bool ran = st_open_argument(&trace, arguments, 0, error) &&
               (!request.alone || st_check_rank(&trace, request.rank, error)) &&
               st_prepare_debugging(&request, &trace, arguments, error) &&
               st_replay_run(&replay, &trace, &request, error) &&
               st_conclude_debugging(&replay, &request, error) &&
               st_examine_replay(&replay, &rounding, &trace, &request, error);
    if (ran)
        arguments->reporter->replay(arguments->step, &replay, arguments->list);
    int status = ran ? st_replay_status(&replay) : -1;
    st_verdict_free(&rounding);
    st_replay_free(&replay);
    st_trace_close(&trace);
    return status;
}

const st_command st_replay_command = {
    .name = "replay",
    .help =
        "Usage: steptrace replay DIR --step N [OPTIONS] [-- CMD]\n"
        "       steptrace replay PACK [OPTIONS] [-- PYTHON]\n\n"
        "Runs one step again with every operator and kernel hashed, and checks it against the\n"
        "recording. The job's writes go to a scratch directory. CMD replaces the recorded\n"
        "command. Exits with 1 if the replay diverges.\n\n"
        "  --step N         the step, counted from 0\n"
        "  --from M         also hash and check the steps from M on\n"
        "  --rank R         run this rank alone, without its peers; see steptrace gather --help\n"
        "  --list           print the step's events\n"
        "  --rounding       measure each operator against fp64, and name one that is wrong\n"
        "  --on-stream      hash on the job's streams, without waiting for each launch\n" ST_DEBUGGING_HELP
        "  --withhold LIST  leave classes of state unrestored, to see that the check notices:\n"
        "                   weights, buffers, moments, scheduler, scaler, inputs, variables, rng,\n"
        "                   rng.torch, rng.cuda, rng.python, rng.numpy, rng.private\n" ST_REPLAY_HELP
            ST_PACK_HELP "\nExample:\n  steptrace replay run --step 14 --list\n",
    .options =
        ST_REPLAY_OPTIONS " step from rank withhold list rounding on-stream under" ST_DEBUGGING_OPTIONS,
    .own = (const st_option[]){ST_PACK_OPTIONS(runner), {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
