/* Ranks never talk about snapshots, so all are told one step that lies a little ahead. */
#include "base/text.h"
#include "cli/cli.h"
#include "report/usage.h"
#include "store/wanted.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_TRIES = 4,
    LOOK_MICROSECONDS = 100000
};

static double timeout = 3600;

typedef enum {
    WAITING,
    TAKEN,
    MISSED,
    ENDED
} progress;

/* The step that the rank will be in after this long, at the pace of its last records. */
static int64_t step_after(st_trace *trace, const st_rank *rank, double seconds)
{
    int64_t step = 0;
    bool has_pace = false;
    for (size_t i = rank->segments.count; !has_pace && i-- > 1;) {
        st_log log = {0};
        if (st_segment_read(&trace->store, rank, rank->segments.items[i], &log, &(st_error){0}) &&
            log.entries.count) {
            const st_entry *first = log.entries.items;
            const st_entry *last = first + log.entries.count - 1;
            has_pace = last->step > first->step && last->time > first->time;
            double pace =
                has_pace ? (double)(last->step - first->step) / (double)(last->time - first->time) : 0;
            step = (step > last->step ? step : last->step) + (int64_t)fmin(pace * seconds * ST_SECOND, 1e9);
        }
        st_log_free(&log);
    }
    return step;
}

/* Recorders look twice a second, and each try leaves twice the time. */
static int64_t choose_step(st_trace *trace, int try)
{
    int64_t step = 0;
    for (size_t i = 0; i < trace->ranks.count; i++) {
        int64_t own = step_after(trace, &trace->ranks.items[i], 1 << try);
        step = own > step ? own : step;
    }
    return step + (2 << try);
}

/* A lock cannot always be seen from another machine. */
static bool may_be_running(const st_trace *trace)
{
    return trace->running || (trace->ranks.count && trace->ranks.items[0].node && !trace->end.entries.count);
}

static progress progress_of(const st_trace *trace, int64_t step)
{
    size_t have = 0;
    for (size_t i = 0; i < trace->ranks.count; i++)
        have += st_rank_has_snapshot(&trace->ranks.items[i], step);
    if (have && have == trace->ranks.count)
        return TAKEN;
    return !may_be_running(trace) ? ENDED : st_wanted_read(&trace->store) ? WAITING : MISSED;
}

/* Whoever asks meanwhile changes the step. */
static bool await(st_trace *trace, int64_t *step, int64_t deadline, progress *state, st_error *error)
{
    const char *path = trace->store.shown;
    for (*state = WAITING; *state == WAITING && st_steady_time() < deadline;
         *state = progress_of(trace, *step)) {
        usleep(LOOK_MICROSECONDS);
        int64_t wanted = st_wanted_read(&trace->store);
        *step = wanted ? wanted : *step;
        st_trace_close(trace);
        if (!st_trace_open(trace, path, error))
            return false;
    }
    st_wanted_remove(&trace->store, *step);
    return true;
}

static void report(const st_arguments *arguments, const st_trace *trace, int64_t step, progress state)
{
    static const char *const reasons[] = {
        [WAITING] = "the job did not save it in time. Next: raise --timeout",
        [MISSED] =
            "a rank passed it without one: it was asked too late, or the snapshot does not fit the disk "
            "budget. Next: steptrace show ",
        [ENDED] = "the job ended first. Next: steptrace show ",
    };
    char *reason =
        state == TAKEN ? NULL : st_format("%s%s", reasons[state], state == WAITING ? "" : trace->store.shown);
    st_report_snapshot(trace, step, reason, arguments->reporter == &st_json_reporter);
    free(reason);
}

static int run(const st_arguments *arguments, st_error *error)
{
    st_trace trace;
    int64_t deadline = st_steady_time() + (int64_t)(timeout * ST_SECOND);
    int64_t step = arguments->step;
    progress state = MISSED;
    bool asked = st_trace_open(&trace, arguments->traces[0], error) &&
                 (may_be_running(&trace) ||
                  st_fail(error, "the job of %s is not running. Next: steptrace show lists its snapshots",
                          trace.store.shown));
    for (int try = 0; asked && state == MISSED && try < (arguments->step < 0 ? MOST_TRIES : 1); try++) {
        step = arguments->step < 0 ? choose_step(&trace, try) : step;
        asked = st_wanted_write(&trace.store, step, error) && await(&trace, &step, deadline, &state, error);
    }
    if (asked)
        report(arguments, &trace, step, state);
    st_trace_close(&trace);
    return !asked ? -1 : state == TAKEN ? ST_EXIT_OK : ST_EXIT_INCONCLUSIVE;
}

const st_command st_snapshot_command = {
    .name = "snapshot",
    .help = "Usage: steptrace snapshot DIR [--step N] [--timeout S] [--json]\n\n"
            "Asks a running job for a snapshot now, and waits until every rank has saved the same step.\n"
            "Exits with 125 if they have not.\n\n"
            "  --step N     this step instead. Nodes with directories of their own each need the same\n"
            "  --timeout S  give up after S seconds (default: 3600)\n\n"
            "Example:\n  steptrace snapshot run\n",
    .options = "json step",
    .own = (const st_option[]){{"timeout", ST_TAKES_SECONDS, .place = &timeout}, {0}},
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
