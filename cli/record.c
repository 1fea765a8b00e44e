#include "base/text.h"
#include "capture/recorder/recording.h"
#include "cli/cli.h"
#include "cli/identity.h"
#include "cli/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int64_t memory_budget;
static const char *overhead_budget;

/* As a part of 1, or 0 if it is none. A bare 0.01 could mean either, so the sign is needed. */
static double parse_percentage(const char *text)
{
    char *end;
    double percent = strtod(text, &end);
    return strcmp(end, "%") == 0 && percent >= 0.001 && percent <= 100 ? percent / 100 : 0;
}

static bool is_percentage(const char *text)
{
    return parse_percentage(text) > 0;
}

/* Of this node alone: the others may not have ended, and a thousand would each read them all. */
static void summarise(const st_store *store, bool has_warned)
{
    st_trace trace;
    st_outcome outcome = {0};
    st_error error = {0};
    char *path = st_quote((const char *[]){store->shown, NULL});
    const st_symptom *symptom = &outcome.symptom;
    bool is_read = st_trace_open_own(&trace, store, &error) && st_outcome_read(&outcome, &trace, &error);
    if (has_warned && (!is_read || !symptom->kind))
        st_say("recorded the run only in part. Next: steptrace show %s", path);
    else if (!is_read)
        st_say("%s", error.text);
    else if (symptom->kind && outcome.first)
        st_say("rank %" PRId64 ", step %" PRId64 ": %.*s. Next: steptrace bisect %s", symptom->rank,
               symptom->step, (int)strcspn(symptom->message, "\n"), symptom->message, path);
    else if (outcome.steps)
        st_say("recorded %" PRId64 " steps in %s", outcome.steps, path);
    else if (!outcome.notes.count)
        st_say("%s", st_no_step_advice);
    for (size_t i = 0; i < outcome.notes.count && !has_warned; i++)
        st_say("%s", outcome.notes.items[i]);
    if (trace.missing.count && !store->node[0] && !symptom->kind)
        st_say("nothing said that other nodes join this run. Next: if they do, give each the same --run-id");
    free(path);
    st_outcome_free(&outcome);
    st_trace_close(&trace);
}

static bool begin(st_recording *recording, const st_arguments *arguments, st_error *error)
{
    st_recording_options options = {
        .command = arguments->command,
        .events = arguments->events,
        .snapshot_every = arguments->snapshot_every,
        .disk_budget = arguments->disk_budget,
        .memory_budget = memory_budget,
        .overhead_budget = overhead_budget ? parse_percentage(overhead_budget) : 0,
        .hang_timeout = arguments->hang_timeout,
        .kill_on_hang = arguments->kill_on_hang,
        .deterministic = arguments->deterministic,
        .launch_ring = arguments->launch_ring,
    };
    st_log run = st_describe_run(&options);
    st_identity identity;
    bool is_shared = st_identity_find(&identity, arguments->command, arguments->run_id);
    bool begun =
        st_recording_begin(recording, &options, arguments->output, is_shared ? &identity : NULL, &run, error);
    st_log_free(&run);
    return begun;
}

/* Unlike a wrong path, this is no reason to keep a job from starting, which may have been queued for days. */
static bool is_shortage(int cause)
{
    return cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == EMFILE || cause == ENFILE;
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!arguments->output || !arguments->command) {
        st_error_set(error, "record needs %s. Next: steptrace record -o DIR -- CMD",
                     arguments->output ? "a command" : "-o DIR");
        return -1;
    }
    int status = st_job_check(arguments->command[0], error);
    if (status) {
        st_say("%s", error->text);
        return status;
    }
    st_job job;
    st_recording recording;
    st_job_hold_signals(&job);
    errno = 0;
    bool is_recorded = begin(&recording, arguments, error);
    int cause = errno;
    if (!is_recorded && !is_shortage(cause))
        return -1;
    if (!is_recorded)
        st_say("the job is not recorded: cannot write to %s (%s)", arguments->output, strerror(cause));
    st_job_run(&job, arguments->command, is_recorded ? st_recording_enter_job : NULL, &recording);
    if (is_recorded && st_recording_end(&recording, job.wait_status, job.interrupted, error))
        summarise(&recording.store, recording.has_warned);
    else if (is_recorded && !recording.has_warned)
        st_say("%s", error->text);
    return st_job_exit_status(&job);
}

const st_command st_record_command = {
    .name = "record",
    .help =
        "Usage: steptrace record -o DIR [OPTIONS] -- CMD\n\n"
        "Runs CMD, unedited, and keeps a trace of its training steps. Exits with CMD's status.\n\n"
        "  -o, --output DIR    a new or empty directory for the trace, or one that holds this run\n"
        "  --run-id NAME       the same on all nodes (default: from Slurm, MPI or the rendezvous)\n"
        "  --snapshot-every N  save the state every N steps (default: as the overhead budget allows)\n"
        "  --events STEPS      also hash every operator in these steps: 14, 10-12,20 or all\n"
        "  --disk-budget SIZE  such as 20G (default: half of the free space)\n"
        "  --memory-budget SIZE  for each rank (default: two snapshots, or a third of what is free)\n"
        "  --overhead-budget P%  the part of the job's time that snapshots may take (default: 1%)\n"
        "  --hang-timeout S    count the job as hung after S seconds without progress\n"
        "  --on-hang wait|kill what to do then (default: wait)\n"
        "  --launch-ring       keep the recent GPU launches, so that a stuck or faulting kernel has a name\n"
        "  --deterministic     switch on PyTorch's deterministic algorithms\n\n"
        "Example:\n"
        "  steptrace record -o run -- python train.py --lr 3e-4\n",
    .options =
        "output run-id snapshot-every events hang-timeout on-hang disk-budget deterministic launch-ring",
    .own = (const st_option[]){{"memory-budget", ST_TAKES_SIZE, .place = &memory_budget},
                               {"overhead-budget", ST_TAKES_TEXT, &overhead_budget,
                                "a percentage from 0.001% to 100%", is_percentage},
                               {0}},
    .takes_command = true,
    .run = run,
};
