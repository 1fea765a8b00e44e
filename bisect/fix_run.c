#include "bisect/fix_run.h"

#include "base/value.h"
#include "capture/protocol.h"
#include "store/cursor.h"

static bool never_changed(const st_log *launch, const st_log *log, const st_value *value)
{
    const st_value *initial = st_value_find(launch, st_find_entry(launch, 0, STEPTRACE_SNAPSHOT), value->role,
                                            st_log_text(log, value->name));
    return initial && st_digest_equal(initial->summary.digest, value->summary.digest);
}

/* A constant, such as a mask or a frozen weight, is the code's to make. */
static bool is_given(st_given given, const st_log *launch, const st_log *log, const st_value *value)
{
    if (value->role == STEPTRACE_RNG || (given.state && given.data))
        return true;
    if (value->role == STEPTRACE_WEIGHT || value->role == STEPTRACE_BUFFER)
        return given.state && !never_changed(launch, log, value);
    if (value->role == STEPTRACE_MOMENT || value->role == STEPTRACE_GRADIENT)
        return given.state;
    return given.data || strcmp(st_log_text(log, value->name), "gathered copies") == 0;
}

/* A second snapshot would undo what the fix has changed since the first. */
static bool is_followed(const st_entry *entry, st_given given, int64_t start)
{
    if (entry->kind == STEPTRACE_SNAPSHOT)
        return entry->step == start && (given.state || given.data);
    return entry->kind != STEPTRACE_FETCH || given.data;
}

/* A plan that begins in step 0 is followed even if the edit has renamed the loop that holds the snapshot. */
static void edit_plan(st_rank_plan *rank, st_given given, int64_t start)
{
    st_log points = {0};
    ST_EACH_ENTRY (entry, &rank->points) {
        if (is_followed(entry, given, start))
            st_log_copy_entry(&points, &rank->points, entry);
        if (entry->kind == STEPTRACE_ORIGIN && !given.jump && start > 0)
            st_log_add_entry(&points, (st_entry){.kind = STEPTRACE_UPDATE, .parent = -1});
    }
    st_need(!points.exhausted);
    for (st_value *value = points.values.items; value < points.values.items + points.values.count; value++)
        if (!is_given(given, &rank->launch, &points, value))
            value->flags |= STEPTRACE_WITHHELD;
    st_log_free(&rank->points);
    rank->points = points;
}

bool st_fix_run_make(st_fix_run *run, const st_case *recorded, st_given given, st_error *error)
{
    *run = (st_fix_run){.given = given, .fate = ST_UNTOLD};
    st_request request = recorded->request;
    st_strings ignored = {0};
    bool ran = st_plan_make(&run->plan, recorded->trace, &request, &ignored, error);
    st_strings_free(&ignored);
    for (size_t i = 0; ran && i < run->plan.ranks.count; i++)
        edit_plan(&run->plan.ranks.items[i], given, run->plan.start);
    /* A hang shows only in a hashed step. The steps between need no hashing. */
    char steps[64];
    snprintf(steps, sizeof steps, "%" PRId64 ",%" PRId64, request.first, request.last);
    request.variables = (const char *const[]){ST_ENV_EVENTS, steps, NULL};
    request.first = request.last;
    st_trial_kind kind = {.hashed = true,
                          .jump = given.jump,
                          .deterministic = st_trace_figure(&recorded->trace->run, "deterministic", 0) != 0};
    ran = ran && st_trial_run(&run->trial, &run->plan, &request, kind, error);
    for (size_t i = 0; !ran && given.state && i < run->trial.ranks.count; i++)
        run->refused_state |= st_find_entry(&run->trial.ranks.items[i].log, -1, STEPTRACE_GAP) != NULL;
    if (ran)
        st_fix_run_judge(run, recorded);
    return ran || run->refused_state;
}

void st_fix_run_free(st_fix_run *run)
{
    st_plan_free(&run->plan);
    st_trial_free(&run->trial);
    st_symptom_free(&run->symptom);
}

static const st_entry *snapshot_of(const st_fix_run *run, const st_log *log)
{
    return st_find_entry(log, run->plan.start, STEPTRACE_SNAPSHOT);
}

bool st_was_restored(const st_fix_run *run)
{
    for (size_t i = 0; i < run->trial.ranks.count; i++)
        if (!snapshot_of(run, &run->trial.ranks.items[i].log))
            return false;
    return run->given.state;
}

bool st_state_fits(const st_fix_run *run)
{
    for (size_t i = 0; i < run->trial.ranks.count; i++) {
        const st_log *plan = &run->plan.ranks.items[i].points;
        const st_log *log = &run->trial.ranks.items[i].log;
        const st_entry *given = snapshot_of(run, plan);
        const st_entry *taken = snapshot_of(run, log);
        for (size_t at = 0; given && taken && at < given->value_count; at++) {
            const st_value *value = &plan->values.items[given->first_value + at];
            if (value->role != STEPTRACE_WEIGHT || value->flags & STEPTRACE_WITHHELD)
                continue;
            const st_value *twin = st_value_twin(log, taken, plan, value, at);
            if (!twin || !st_value_same(plan, value, log, twin))
                return false;
        }
    }
    return !run->refused_state;
}
