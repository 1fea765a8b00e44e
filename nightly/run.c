#include "nightly/run.h"

#include "base/progress.h"
#include "bisect/diff.h"
#include "nightly/follower.h"
#include "nightly/keeper.h"
#include "nightly/limit.h"
#include "replay/processes.h"
#include "replay/scratch.h"
#include "replay/surroundings.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    OUTPUT_LINES = 4,
    PAUSE_PER_READING = 10 /* each reading starts at the top of a spool, and must not slow the job down */
};

static const double shortest_pause = 0.05;

static bool has_shown_enough(const st_follower *follower, const st_run_order *order)
{
    if (follower->is_hung)
        return true;
    if (order->goes_on)
        return order->goes_to && follower->steps >= order->goes_to;
    return (order->steps && follower->steps >= order->steps + order->should_end) ||
           follower->steps > follower->parted;
}

/* True if the job still runs. */
static bool follow(st_keeper *keeper, const st_run_order *order, const char *path)
{
    st_follower follower = {path, order->reference, .parted = INT64_MAX};
    st_progress progress = {0};
    if (order->is_quiet && order->steps)
        st_progress_begin(&progress, (double)order->steps, "running %s", order->name);
    bool ended = false;
    for (double pause = shortest_pause; !has_shown_enough(&follower, order) && !st_limit_is_reached() &&
                                        !(ended = st_keeper_wait(keeper, pause));) {
        int64_t began = st_steady_time();
        st_follower_update(&follower);
        pause = fmax(shortest_pause, PAUSE_PER_READING * (double)(st_steady_time() - began) / ST_SECOND);
        if (progress.total > 0)
            st_progress_update(&progress, (double)follower.steps);
    }
    st_progress_end(&progress);
    st_follower_free(&follower);
    return !ended;
}

static bool begin(st_recording *recording, const st_run_order *order, const char *path, st_error *error)
{
    st_log entry = st_describe_run(&order->options);
    if (order->checkout->commit.id[0]) {
        st_log_add_text(&entry, STEPTRACE_SETTING, "commit", order->checkout->commit.id);
        st_log_add_number(&entry, STEPTRACE_SETTING, "dirty", order->checkout->is_dirty);
    }
    bool begun = st_recording_begin(recording, &order->options, path, NULL, &entry, error);
    st_log_free(&entry);
    return begun;
}

static bool record(st_run *run, const st_run_order *order, const char *path, st_error *error)
{
    st_path output;
    st_scratch_file(output, run->scratch, "output", 0);
    st_recording recording;
    st_keeper keeper;
    st_kept_command job = {order->options.command, order->is_in_worktree ? order->checkout->directory : NULL,
                           order->is_quiet ? output : NULL, st_recording_enter_job, &recording};
    if (!begin(&recording, order, path, error))
        return false;
    bool started = st_keeper_start(&keeper, &job, error);
    run->was_stopped = started && follow(&keeper, order, recording.store.root);
    int64_t stopped_at = run->was_stopped ? st_wall_time() : 0;
    bool ended = st_recording_end(&recording, st_keeper_finish(&keeper), stopped_at, error);
    st_end_descendants();
    st_read_tail(output, OUTPUT_LINES, &run->output);
    return started && ended;
}

static bool has_gap(const st_outcome *outcome)
{
    for (size_t i = 0; i < outcome->ranks.count; i++)
        if (outcome->ranks.items[i].gap)
            return true;
    return false;
}

static st_standing find_standing(const st_run *run, const st_run_order *order)
{
    int64_t steps = run->outcome.steps;
    bool parts = run->difference.count && (!order->steps || run->difference.first.place.step < order->steps);
    bool went_far_enough = order->steps && steps >= order->steps + order->should_end;
    if (run->was_stopped && st_limit_is_reached() && !went_far_enough)
        return ST_RUN_CUT_OFF;
    if (steps == 0 && !has_gap(&run->outcome))
        return ST_RUN_NO_STEP;
    if (order->reference && order->reference->ranks.count != run->trace.ranks.count)
        return ST_RUN_OTHER_RANKS;
    if (parts || went_far_enough)
        return parts ? ST_RUN_PARTS : ST_RUN_AGREES;
    if (has_gap(&run->outcome) || run->was_stopped)
        return ST_RUN_HAS_GAP;
    bool is_short = order->reference && steps < order->steps;
    return run->outcome.status != ST_FINISHED || is_short ? ST_RUN_FAILS : ST_RUN_AGREES;
}

static bool judge(st_run *run, const st_run_order *order, st_error *error)
{
    bool failed;
    st_log launch = {0};
    st_trace *trace = &run->trace;
    bool read = st_outcome_read(&run->outcome, trace, error) &&
                (!trace->ranks.count || st_read_steps(trace, trace->ranks.items, 0, 0, &launch, error)) &&
                (!order->reference ||
                 st_diff(&run->verdict, &run->difference, order->reference, trace, &failed, error));
    const char *directory = st_recorded_directory(&launch);
    st_path_set(run->directory, "%s", directory[0] == '/' ? directory : order->checkout->directory);
    st_log_free(&launch);
    run->standing = find_standing(run, order);
    run->steps = order->reference ? run->difference.steps : run->outcome.steps;
    run->steps = order->steps && order->steps < run->steps ? order->steps : run->steps;
    return read;
}

bool st_run_job(st_run *run, const st_run_order *order, st_error *error)
{
    *run = (st_run){.checkout = *order->checkout};
    snprintf(run->name.text, sizeof run->name.text, "%s", order->name);
    st_path own;
    if (!st_scratch_make(run->scratch, error))
        return false;
    st_path_set(own, "%s/trace", run->scratch);
    const char *path = order->path ? order->path : own;
    bool ran = record(run, order, path, error) && st_trace_open(&run->trace, path, error);
    run->trace.store.shown = order->path ? order->path : run->name.text;
    run->was_stopped &= !run->trace.stall.entries.count;
    return ran && judge(run, order, error);
}

void st_run_free(st_run *run)
{
    st_verdict_free(&run->verdict);
    st_difference_free(&run->difference);
    st_outcome_free(&run->outcome);
    st_trace_close(&run->trace);
    st_strings_free(&run->output);
    if (run->scratch[0])
        st_scratch_remove(run->scratch);
    *run = (st_run){0};
}

char *st_describe_run_end(const st_run *run)
{
    const st_symptom *symptom = &run->outcome.symptom;
    int length = symptom->kind ? (int)strcspn(symptom->message, "\n") : 0;
    const char *said = run->output.count ? run->output.items[run->output.count - 1] : "";
    if (run->standing == ST_RUN_CUT_OFF)
        return st_format("was stopped by the time limit after %" PRId64 " steps", run->outcome.steps);
    if (run->standing == ST_RUN_HAS_GAP)
        return st_format("was recorded for only %" PRId64 " steps", run->outcome.steps);
    if (run->standing == ST_RUN_OTHER_RANKS)
        return st_format("has another number of ranks: %zu", run->trace.ranks.count);
    if (run->standing == ST_RUN_NO_STEP && symptom->kind && strcmp(symptom->kind, "exit") == 0 && *said)
        return st_format("does not run: %.*s, after printing \"%.200s\"", length, symptom->message, said);
    if (run->standing == ST_RUN_NO_STEP)
        return symptom->kind ? st_format("does not run: %.*s", length, symptom->message)
                             : st_format("ends without a training step");
    if (run->outcome.status == ST_FINISHED || !symptom->kind)
        return st_format("ends early, after %" PRId64 " steps", run->outcome.steps);
    return st_format("fails at step %" PRId64 ": %.*s", symptom->step, length, symptom->message);
}
