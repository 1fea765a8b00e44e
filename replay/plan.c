#include "replay/plan.h"

#include "base/text.h"
#include "base/value.h"
#include "replay/alone.h"
#include "replay/ending.h"
#include "replay/spare.h"
#include "store/baseline.h"
#include "store/cursor.h"
#include "store/damage.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEADLOCK_SECONDS = 3,
    DEADLOCK_PAUSES = 4,
    MOST_RANKS_ANYWHERE = 64 /* more need a core each, or a launcher */
};

static const struct {
    const char *name;
    uint16_t role;
    const char *values; /* a pattern for their names */
} classes[] = {
    {"weights", STEPTRACE_WEIGHT, "*"},
    {"buffers", STEPTRACE_BUFFER, "*"},
    {"moments", STEPTRACE_MOMENT, "*"},
    {"scheduler", STEPTRACE_SCHEDULER, "*"},
    {"scheduler", STEPTRACE_HYPERPARAMETER, "*"},
    {"scaler", STEPTRACE_SCALER, "*"},
    {"rng", STEPTRACE_RNG, "*"},
    {"rng.torch", STEPTRACE_RNG, "torch"},
    {"rng.cuda", STEPTRACE_RNG, "torch.cuda:*"},
    {"rng.python", STEPTRACE_RNG, "python"},
    {"rng.numpy", STEPTRACE_RNG, "numpy"},
    {"rng.private", STEPTRACE_RNG, "!(torch|torch.cuda:*|python|numpy)"},
    {"inputs", STEPTRACE_INPUT, "*"},
    {"variables", STEPTRACE_VARIABLE, "*"},
};

static bool lists(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; at; at = strchr(at, ','), at += at != NULL)
        if (strncmp(at, name, length) == 0 && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

const char *st_withhold_check(const char *list)
{
    static char known[256];
    for (size_t i = 0; i < ST_COUNT(classes); i++)
        if (!lists(known, classes[i].name))
            sprintf(known + strlen(known), "%s%s", i ? "," : "", classes[i].name);
    char *copy = st_format("%s", list);
    bool valid = true;
    for (char *rest = copy, *name; (name = strsep(&rest, ","));)
        valid &= lists(known, name);
    free(copy);
    return valid ? NULL : known;
}

static void withhold(st_log *log, const char *list)
{
    for (size_t i = 0; i < log->values.count; i++) {
        st_value *value = &log->values.items[i];
        /* A batch is also a variable of the loop. */
        bool is_batch = value->role == STEPTRACE_VARIABLE && !(value->flags & STEPTRACE_LONG_LIVED) &&
                        !st_value_is_text(log, value);
        for (size_t j = 0; j < ST_COUNT(classes); j++)
            if (classes[j].role == (is_batch ? STEPTRACE_INPUT : value->role) &&
                lists(list, classes[j].name) &&
                fnmatch(classes[j].values, st_log_text(log, value->name), FNM_EXTMATCH) == 0)
                value->flags |= STEPTRACE_WITHHELD;
    }
}

static void leave_to_job(st_log *log, const st_request *request)
{
    ST_EACH_ENTRY (point, log)
        ST_EACH_VALUE (value, log, point)
            if (point->kind == STEPTRACE_CALL && !st_value_is_text(log, value) &&
                (value->role == STEPTRACE_INPUT || value->role == STEPTRACE_VARIABLE) &&
                request->keeps_own(request->context, point, value->role, st_log_text(log, value->name)))
                log->values.items[value - log->values.items].flags |= STEPTRACE_WITHHELD;
}

static bool is_shared(const st_trace *trace, int64_t step)
{
    for (size_t i = 0; i < trace->ranks.count; i++)
        if (!st_rank_has_snapshot(&trace->ranks.items[i], step))
            return false;
    return true;
}

/* A step's head, from the update before it to the loop's top, runs only from an earlier snapshot. */
static int64_t choose_start(const st_trace *trace, const st_request *request)
{
    int64_t first = request->first;
    if (first == request->last && first > 0 && !request->from_top && is_shared(trace, first - 1) &&
        st_trace_first_lacking(trace, first - 1, first - 1, ST_KEPT_ALL) < 0)
        return first - 1;
    const st_rank *rank = &trace->ranks.items[0];
    for (size_t i = rank->snapshots.count; i-- > 0;)
        if (rank->snapshots.items[i] <= first && is_shared(trace, rank->snapshots.items[i]))
            return rank->snapshots.items[i];
    return 0;
}

static int64_t last_recorded_step(st_trace *trace, const st_rank *rank)
{
    st_error ignored = {0};
    st_cursor cursor;
    int64_t last = -1;
    size_t count = rank->segments.count;
    st_cursor_open(&cursor, trace, rank, count ? rank->segments.items[count - 1].first_step - 1 : 0);
    while (st_cursor_next(&cursor, &ignored))
        if (st_find_entry(&cursor.log, -1, STEPTRACE_UPDATE) ||
            st_find_entry(&cursor.log, -1, STEPTRACE_FAILURE))
            last = cursor.step;
    st_cursor_close(&cursor);
    return last;
}

/* What follows the last update of a run that went well is not a step. */
static bool is_recorded(const st_trace *trace, const st_log *records, int64_t step)
{
    const st_entry *gap = st_find_entry(records, -1, STEPTRACE_GAP);
    bool ended_badly = !trace->running && st_trace_figure(&trace->end, "status", 1) != 0;
    /* A job may crash or hang between an update and the next record. */
    bool has_begun =
        st_find_entry(records, step - 1, STEPTRACE_UPDATE) ||
        (records->entries.count && records->entries.items[records->entries.count - 1].step == step);
    return st_find_entry(records, step, STEPTRACE_UPDATE) ||
           st_find_entry(records, step, STEPTRACE_FAILURE) ||
           (has_begun && !gap && (ended_badly || trace->stall.entries.count));
}

static bool refuse_step(st_trace *trace, const st_rank *rank, int64_t step, st_error *error)
{
    if (!st_trace_has_all_records(trace, error))
        return false;
    int64_t last = last_recorded_step(trace, rank);
    if (last < 0)
        return st_fail(error, "step %" PRId64 " was never recorded: %s has no steps. Next: steptrace show %s",
                       step, trace->store.shown, st_quote_path(trace->store.shown).text);
    return st_fail(error,
                   "step %" PRId64 " was never recorded: %s has steps 0 to %" PRId64 "%s. Next: choose one "
                   "of those",
                   step, trace->store.shown, last, trace->running ? " so far" : "");
}

static bool refuse_lost_inputs(const st_trace *trace, int64_t step, int64_t lost, st_error *error)
{
    error->is_out_of_reach = true;
    return st_fail(error,
                   "step %" PRId64 " is no longer reachable: step %" PRId64
                   "'s inputs gave way to a budget. Next: "
                   "steptrace show %s lists the steps that can be replayed",
                   step, lost, trace->store.shown);
}

static bool check_steps_kept(const st_trace *trace, const st_rank *rank, int64_t first, int64_t last,
                             st_error *error)
{
    int64_t lost = st_rank_first_lacking(rank, first, last, ST_KEPT_ALL);
    return lost < 0 || refuse_lost_inputs(trace, last, lost, error);
}

static bool check_inputs_kept(const st_trace *trace, const st_log *log, int64_t step, st_error *error)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if ((value->role == STEPTRACE_INPUT || value->role == STEPTRACE_VARIABLE ||
                 value->role == STEPTRACE_RNG) &&
                value->flags & STEPTRACE_STORE && !st_log_blob(log, value->summary.digest))
                return refuse_lost_inputs(trace, step, entry->step, error);
    return true;
}

/* Merges the snapshots, at most two, into the records. Both are ordered by step and ordinal. */
static void assemble(st_log *points, const st_log *records, const st_log *snapshots, size_t count,
                     int64_t start)
{
    size_t next = 0;
    ST_EACH_ENTRY (entry, records) {
        const st_entry *due = next < count ? snapshots[next].entries.items : NULL;
        bool is_point = st_entry_is_point(entry);
        if (due && (entry->step > due->step ||
                    (entry->step == due->step && is_point && entry->ordinal >= due->ordinal)))
            st_log_copy_entry(points, &snapshots[next++], due);
        bool skipped =
            entry->kind == STEPTRACE_SNAPSHOT || entry->kind == STEPTRACE_ORIGIN || (start > 0 && next == 0);
        if (!skipped && (is_point || entry->kind == STEPTRACE_FAILURE || entry->kind == STEPTRACE_EXIT))
            st_log_copy_entry(points, records, entry);
    }
    st_need(!points->exhausted);
}

static bool plan_rank(st_plan *plan, st_trace *trace, const st_rank *rank, const st_request *request,
                      st_error *error)
{
    ST_ADD(plan->ranks, (st_rank_plan){.number = rank->number});
    st_rank_plan *own = &plan->ranks.items[plan->ranks.count - 1];
    st_log records = {0};
    st_log snapshots[2] = {0};
    size_t count = 0;
    bool made =
        st_read_steps(trace, rank, 0, 0, &own->launch, error) &&
        check_steps_kept(trace, rank, plan->start, request->last, error) &&
        st_read_steps(trace, rank, plan->start, request->last, &records, error) &&
        check_steps_kept(trace, rank, plan->start, request->last, error) && /* the job may be running */
        (records.entries.count || refuse_step(trace, rank, request->last, error));
    plan->is_recorded |= request->deadlocks || is_recorded(trace, &records, request->last);
    const st_entry *gap = st_find_entry(&records, -1, STEPTRACE_GAP);
    made = made && (!gap || refuse_step(trace, rank, request->last, error));
    const st_entry *origin = st_find_entry(&own->launch, 0, STEPTRACE_ORIGIN);
    made = made &&
           ((origin && st_find_entry(&own->launch, 0, STEPTRACE_LAUNCH)) ||
            st_fail_damaged(error, "%s lacks the launch of rank %" PRId64, trace->store.shown, rank->number));
    if (made && plan->restores_first)
        made = st_snapshot_read(&trace->store, rank, plan->start, &snapshots[count++], error);
    if (made && plan->restores_last)
        made = st_snapshot_read(&trace->store, rank, request->last, &snapshots[count++], error);
    if (made) {
        st_log_copy_entry(&own->points, &own->launch, origin);
        assemble(&own->points, &records, snapshots, count, plan->start);
        int64_t began = own->launch.entries.items[0].time;
        int64_t launched = trace->run.entries.count ? trace->run.entries.items[0].time : began;
        plan->start_up = fmax(plan->start_up, (double)(began - launched) / ST_SECOND);
        plan->seconds_before = (double)(records.entries.items[0].time - began) / ST_SECOND;
        plan->seconds = (double)(records.entries.items[records.entries.count - 1].time - began) / ST_SECOND;
    }
    if (made && (request->deadlocks || !st_find_entry(&records, request->last, STEPTRACE_UPDATE))) {
        plan->is_unfinished = true;
        double brief = DEADLOCK_SECONDS + DEADLOCK_PAUSES * st_pace_of(&records).pause;
        plan->patience = fmax(plan->patience, request->deadlocks ? brief : st_hang_patience(trace, &records));
    }
    st_log_free(&records);
    st_log_free(&snapshots[0]);
    st_log_free(&snapshots[1]);
    if (made && request->options.withhold)
        withhold(&own->points, request->options.withhold);
    if (made && request->keeps_own && rank->number == request->rank)
        leave_to_job(&own->points, request);
    /* The job checks the bytes too, but could not explain damage as well. */
    return made && st_blobs_check(&own->points, error) &&
           check_inputs_kept(trace, &own->points, request->last, error);
}

static bool plan_all(st_plan *plan, st_trace *trace, const st_request *request, st_error *error)
{
    if (!st_trace_has_all_ranks(trace, error))
        return false;
    size_t count = trace->ranks.count;
    if (!request->options.launcher && count > MOST_RANKS_ANYWHERE &&
        (long)count > sysconf(_SC_NPROCESSORS_ONLN))
        return st_fail(error, "%zu ranks are too many for this machine. Next: add --launcher", count);
    plan->start = choose_start(trace, request);
    plan->restores_first = is_shared(trace, plan->start);
    /* Restoring again at the last step gives it its exact start even in a nondeterministic job. */
    plan->restores_last = request->last > plan->start && !request->undo && is_shared(trace, request->last);
    for (size_t i = 0; i < count; i++)
        if (!plan_rank(plan, trace, &trace->ranks.items[i], request, error) ||
            (request->gathers && !st_gathering_complete(&plan->ranks.items[i], plan, request, error)))
            return false;
    return plan->is_recorded || refuse_step(trace, trace->ranks.items, request->last, error);
}

static bool plan_one(st_plan *plan, st_trace *trace, const st_request *request, st_error *error)
{
    const st_rank *rank = st_trace_rank(trace, request->rank);
    st_log gathered = {0};
    bool made = st_alone_choose_start(plan, trace, request, &gathered, error) &&
                plan_rank(plan, trace, rank, request, error) &&
                (plan->is_recorded || plan->is_gathered || refuse_step(trace, rank, request->last, error)) &&
                st_alone_complete(plan, trace, request, &gathered, error);
    st_log_free(&gathered);
    return made;
}

/* How an unfinished step ended is in the files of the run's end. */
static bool plan_ranks(st_plan *plan, st_trace *trace, const st_request *request, st_error *error)
{
    plan->is_trailed = request->trail;
    plan->is_measured = request->options.rounding;
    plan->deadline = request->options.deadline;
    plan->patience = request->options.patience;
    return (st_runs_alone(trace, request) ? plan_one : plan_all)(plan, trace, request, error) &&
           (!plan->is_unfinished || st_trace_has_its_end(trace, error));
}

bool st_plan_make(st_plan *plan, st_trace *trace, const st_request *request, st_strings *notes,
                  st_error *error)
{
    *plan = (st_plan){0};
    if (!st_trace_has_data(trace, error))
        return false;
    if (trace->ranks.count == 0)
        return st_fail(error, "step %" PRId64 " was never recorded: %s has no steps. Next: steptrace show %s",
                       request->last, trace->store.shown, st_quote_path(trace->store.shown).text);
    while (!plan_ranks(plan, trace, request, error)) {
        if (!error->damage || st_runs_alone(trace, request) ||
            !(st_forget_damaged_snapshots(trace, plan->start, notes) ||
              st_forget_damaged_snapshots(trace, request->last, notes)))
            return false;
        error->damage = false;
        st_plan_free(plan);
    }
    if (plan->start == request->last && plan->start > 0 && (plan->is_gathered || !plan->is_alone))
        ST_ADD(*notes,
               st_format("The events start at the loop's top: what ran between the previous update and "
                         "there needs a snapshot of step %" PRId64 ".",
                         plan->start - 1));
    return true;
}

void st_plan_free(st_plan *plan)
{
    for (size_t i = 0; i < plan->ranks.count; i++) {
        st_log_free(&plan->ranks.items[i].launch);
        st_log_free(&plan->ranks.items[i].points);
    }
    free(plan->ranks.items);
    *plan = (st_plan){0};
}
