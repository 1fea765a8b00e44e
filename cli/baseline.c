#include "base/steps.h"
#include "cli/cli.h"
#include "cli/job.h"
#include "nightly/limit.h"
#include "report/nightly.h"

#include <stdlib.h>

static struct {
    const char *events;
    int64_t steps;
    bool is_nondeterministic;
} given = {.events = "0"};

static bool is_steps_or_none(const char *text)
{
    return strcmp(text, "none") == 0 || st_steps_valid(text);
}

static int make(const st_arguments *arguments, const st_checkout *checkout, st_error *error)
{
    st_run_order order = {
        .options = {arguments->command, strcmp(given.events, "none") == 0 ? NULL : given.events,
                    .snapshot_every = INT32_MAX, /* nothing replays it */
                    .hang_timeout = arguments->hang_timeout, .deterministic = !given.is_nondeterministic,
                    .launch_ring = arguments->launch_ring},
        .checkout = checkout,
        .name = "the run",
        .steps = given.steps,
    };
    st_run run;
    st_baseline_result result = {0};
    bool done = st_run_job(&run, &order, error) && !st_limit_is_reached() &&
                st_baseline_write(&result, &run, given.steps, arguments->output, false, error);
    if (done)
        st_report_baseline(arguments->reporter, arguments->output, &result, &run);
    int status = !done                                          ? -1
                 : !result.refusal                              ? ST_EXIT_OK
                 : run.standing == ST_RUN_FAILS || result.steps ? ST_EXIT_FINDING
                                                                : ST_EXIT_INCONCLUSIVE;
    free(result.refusal);
    st_run_free(&run);
    return status;
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!arguments->output || !arguments->command) {
        st_error_set(error, "baseline needs %s. Next: steptrace baseline -o DIR -- CMD",
                     arguments->output ? "a command" : "-o DIR");
        return -1;
    }
    st_checkout checkout;
    st_limit_begin(0);
    bool is_ready = st_job_check(arguments->command[0], error) == 0 &&
                    st_baseline_may_write(arguments->output, false, error) &&
                    st_checkout_find(&checkout, arguments->output, error);
    int status = is_ready ? make(arguments, &checkout, error) : -1;
    st_limit_end();
    return status;
}

const st_command st_baseline_command = {
    .name = "baseline",
    .help =
        "Usage: steptrace baseline -o DIR [OPTIONS] -- CMD\n\n"
        "Runs CMD and keeps its digests for steptrace check: no weights and no data, so that DIR can be\n"
        "committed or kept as a CI artifact. The job's output goes to standard error.\n\n"
        "  -o, --output DIR    a new or empty directory\n"
        "  --steps N           stop the job after N steps (default: let it end)\n"
        "  --events STEPS      keep every operator of these steps: 14, 10-12,20, all or none (default: 0)\n"
        "  --no-deterministic  leave PyTorch's deterministic algorithms off\n"
        "  --launch-ring       keep those steps' GPU launches too, as a trainer in CUDA needs\n"
        "  --hang-timeout S    end the job after S seconds without progress\n"
        "  --json              print one JSON object\n\n"
        "Example:\n"
        "  steptrace baseline -o ci/baseline --steps 100 -- python train.py\n",
    .options = "output json launch-ring hang-timeout",
    .own = (const st_option[]){{"events", ST_TAKES_TEXT, &given.events,
                                "steps such as 14, 10-12,20, all or none", is_steps_or_none},
                               {"steps", ST_TAKES_POSITIVE, .place = &given.steps},
                               {"no-deterministic", .place = &given.is_nondeterministic},
                               {0}},
    .takes_command = true,
    .run = run,
};
