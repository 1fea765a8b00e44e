/* How a run with a fix ended, set beside how the recording did. */
#include "base/crashes.h"
#include "base/value.h"
#include "bisect/fix_run.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <sys/wait.h>

typedef struct {
    st_fix_run *run;
    const st_case *recorded;
    const st_rank_trial *own;
    size_t rank;
} view;

static bool was(const view *self, const char *kinds)
{
    const char *kind = self->recorded->symptom.kind;
    return kind && fnmatch(kinds, kind, FNM_EXTMATCH) == 0;
}

/* Takes `message` over. `at` is an entry of the rank's log, or NULL for its end. */
static bool fail(const view *self, bool is_same, const char *kind, const st_entry *at, char *message)
{
    const st_log *log = &self->own->log;
    at = at ? at : st_find_unfinished(log);
    at = at ? at : st_find_entry(log, -1, STEPTRACE_LINE);
    int64_t last = log->entries.count ? log->entries.items[log->entries.count - 1].step : 0;
    self->run->fate = is_same ? ST_STILL_THERE : ST_REPLACED;
    self->run->symptom = (st_symptom){.kind = kind,
                                      .step = at ? at->step : last,
                                      .rank = self->run->plan.ranks.items[self->rank].number,
                                      .message = message,
                                      .source = at ? st_source_of(log, at) : (st_source){0}};
    return true;
}

/* An edit moves lines, and may reword the line or the message. */
static bool was_raised(const view *self, const st_entry *again)
{
    const st_log *log = &self->own->log;
    for (size_t i = 0; i < self->recorded->records.count; i++) {
        const st_log *records = &self->recorded->records.items[i];
        const st_entry *failure = st_find_entry(records, -1, STEPTRACE_FAILURE);
        if (failure && st_log_same_text(records, failure->name, log, again->name) &&
            (st_log_same_text(records, failure->code, log, again->code) ||
             st_log_same_text(records, failure->error, log, again->error)))
            return true;
    }
    return false;
}

static bool raised(const view *self)
{
    const st_log *log = &self->own->log;
    const st_entry *fault = st_find_flagged_event(log, STEPTRACE_FAULTED);
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    if (fault)
        return fail(self, was(self, "@(fault|library_error|crash)") || (failure && was_raised(self, failure)),
                    "fault", fault, st_format("%s", st_log_text(log, fault->error)));
    return st_is_own_failure(log, failure) && fail(self, was_raised(self, failure), "exception", failure,
                                                   st_format("%s", st_log_text(log, failure->error)));
}

static bool died(const view *self)
{
    int status = self->own->wait_status;
    /* A launcher's status does not say how each of its ranks ended. */
    bool may_have_crashed =
        was(self, "@(crash|fault|dead_rank)") || (was(self, "exit") && self->recorded->records.count > 1);
    if (WIFSIGNALED(status) && st_signal_is_crash(WTERMSIG(status)))
        return fail(self, may_have_crashed, "crash", NULL,
                    st_format("the process crashed: %s", strsignal(WTERMSIG(status))));
    if (!WIFEXITED(status) || !WEXITSTATUS(status) || st_find_entry(&self->own->log, -1, STEPTRACE_FAILURE))
        return false;
    const st_strings *output = &self->own->output;
    return fail(self, was(self, "@(exit|dead_rank)"), "exit", NULL,
                st_format("the process exited with status %d%s%s", WEXITSTATUS(status),
                          output->count ? ", after: " : "",
                          output->count ? output->items[output->count - 1] : ""));
}

static bool has_finished(const view *self)
{
    return st_find_entry(&self->own->log, self->recorded->request.last, STEPTRACE_UPDATE) != NULL;
}

static bool waited(const view *self)
{
    const st_log *log = &self->own->log;
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    bool is_same = self->run->plan.patience > 0 || was(self, "@(hang|collective_mismatch|dead_rank)");
    if (failure && st_is_communication_error(log, failure))
        return fail(self, is_same, "exception", failure, st_format("%s", st_log_text(log, failure->error)));
    return self->run->trial.stalled && !has_finished(self) &&
           fail(self, is_same, "hang", NULL, st_format("the job made no more progress"));
}

static bool is_spoiled(const st_log *log, const st_entry *entry, const st_value *value, const st_log *launch)
{
    if (!st_non_finite(&value->summary) || !st_entry_is_point(entry))
        return false;
    if (value->role == STEPTRACE_LOSS || entry->kind != STEPTRACE_UPDATE ||
        !st_role_is_state_tensor(value->role))
        return value->role == STEPTRACE_LOSS;
    const st_value *initial = st_value_find(launch, st_find_entry(launch, 0, STEPTRACE_SNAPSHOT), value->role,
                                            st_log_text(log, value->name));
    /* A mask is infinite from the start, and so is the cache that a job makes of one. */
    return value->summary.nans ? !initial || !initial->summary.nans
           : initial           ? !st_non_finite(&initial->summary)
                               : value->role == STEPTRACE_MOMENT;
}

const st_entry *st_find_non_finite(const st_log *log, int64_t first, const st_log *launch)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry->step >= first && is_spoiled(log, entry, value, launch))
                return entry;
    return NULL;
}

static bool went_non_finite(const view *self)
{
    const st_rank_plan *plans = self->run->plan.ranks.items;
    int64_t first = self->recorded->request.first;
    const st_entry *at = st_find_non_finite(&self->own->log, first, &plans[self->rank].launch);
    return at &&
           fail(self, self->recorded->has_non_finite, "non_finite", at,
                st_format("the %s is not finite", at->kind == STEPTRACE_UPDATE ? "updated state" : "loss"));
}

static const st_entry *last_update(const view *self, const st_log *log, int64_t before)
{
    return st_find_entry(log, self->recorded->request.last - before, STEPTRACE_UPDATE);
}

static bool skipped_updates(const view *self)
{
    const st_log *log = &self->own->log;
    const st_entry *update = last_update(self, log, 0);
    const st_value *now = st_value_find(log, update, STEPTRACE_SCALER, "loss_scale");
    const st_value *before = st_value_find(log, last_update(self, log, 1), STEPTRACE_SCALER, "loss_scale");
    return self->recorded->has_stuck_scaler && now && before && now->sample < before->sample &&
           fail(self, true, "non_finite", update, st_format("the loss scaler still skips the update"));
}

static bool drifted(const view *self)
{
    const st_log *log = &self->own->log;
    const st_log *lowest = &self->run->trial.ranks.items[0].log;
    const st_entry *update = last_update(self, log, 0);
    for (size_t i = 0; update && was(self, "replica_drift") && i < update->value_count; i++) {
        const st_value *value = &log->values.items[update->first_value + i];
        const st_entry *other = last_update(self, lowest, 0);
        const st_value *twin = other ? st_value_twin(lowest, other, log, value, i) : NULL;
        if (value->flags & STEPTRACE_REPLICATED && twin && !st_value_same(log, value, lowest, twin))
            return fail(self, true, "replica_drift", update,
                        st_format("%s differs between ranks", st_log_text(log, value->name)));
    }
    return false;
}

static size_t count_turns(const st_log *log, int64_t first)
{
    size_t count = 0;
    ST_EACH_ENTRY (entry, log)
        count += entry->step >= first && entry->kind == STEPTRACE_TOP;
    return count;
}

/* A job that skips a batch may run out of them before it has made as many updates. */
static bool got_through(const view *self)
{
    const st_log *log = &self->own->log;
    int64_t first = self->recorded->request.first;
    const st_entry *end = st_find_entry(log, -1, STEPTRACE_EXIT);
    return has_finished(self) ||
           (self->own->wait_status == 0 && end && end->step >= first && end->step > 0 &&
            count_turns(log, first) >= count_turns(&self->recorded->records.items[self->rank], first));
}

void st_fix_run_judge(st_fix_run *run, const st_case *recorded)
{
    /* A rank's own failure explains its peers' waiting. */
    static bool (*const checks[])(const view *) = {raised,          died,   waited, went_non_finite,
                                                   skipped_updates, drifted};
    run->fate = ST_GONE;
    for (size_t check = 0; check < ST_COUNT(checks); check++) {
        for (size_t i = 0; i < run->trial.ranks.count; i++) {
            view self = {run, recorded, &run->trial.ranks.items[i], i};
            if (checks[check](&self))
                return;
            run->fate = got_through(&self) ? run->fate : ST_UNTOLD;
        }
    }
}
