/* Finds the event at which one run ended, and what stands behind it. */
#include "bisect/bad_index.h"
#include "bisect/blame.h"
#include "bisect/one_run.h"
#include "bisect/ranks/standstill.h"
#include "bisect/stopped.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>

static bool add_bad_index(st_search *self, const st_entry *failed, bool *found, st_error *error)
{
    st_log records = {0};
    const st_request *request = &self->window.request;
    bool read = st_read_steps(self->trace, self->rank, request->first, request->last, &records, error);
    st_finding finding;
    if ((*found = read && st_find_bad_index(&self->taint->flow, failed, &records, &finding)))
        st_verdict_insert(self->verdict, 0, finding);
    st_log_free(&records);
    return read;
}

static bool diagnose_stop(st_search *self, const st_entry *stop, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_replay *replay = &self->window.replay;
    const st_entry *outermost = st_outermost_event(&replay->log, stop);
    st_verdict_insert(verdict, 0, st_describe_stop(replay, stop, self->trace->store.shown));
    if (stop->flags & STEPTRACE_FAULTED)
        verdict->next = st_sanitizer_command(self->trace->store.shown, stop->step);
    if (stop->flags & STEPTRACE_FAULTED && !stop->name)
        st_verdict_give_up(verdict, st_format("the work that faulted was not observed"));
    else if (replay->timed_out && !replay->stalled && !(stop->flags & STEPTRACE_FAULTED))
        st_verdict_give_up(verdict, st_format("the step does not end, but no one event or line is stuck"));
    bool found;
    if (replay->timed_out || !stop->name)
        return true;
    return add_bad_index(self, outermost, &found, error) &&
           st_search_look_behind(self, outermost, 0, &found, error);
}

/* What a library answered says more than the exception that was made of it. */
static st_finding describe_exception(const st_log *log, const st_entry *place)
{
    ST_EACH_ENTRY (call, log)
        if (call->kind >= STEPTRACE_KERNEL && call->flags & STEPTRACE_FAILED &&
            st_outermost_event(log, call) == place)
            return st_describe_library_error(log, call);
    return st_finding_at("exception", log, place, st_format("raised %s", st_log_text(log, place->error)));
}

static const st_entry *last_result(const st_log *log)
{
    for (size_t i = log->entries.count; i-- > 0;) {
        const st_entry *entry = &log->entries.items[i];
        if (st_entry_is_work(entry) || entry->kind == STEPTRACE_BACKWARD)
            return entry->flags & STEPTRACE_HOST_READ || entry->kind == STEPTRACE_BACKWARD ? entry : NULL;
    }
    return NULL;
}

bool st_diagnose_raise(st_search *self, const st_entry *end, bool *found, st_error *error)
{
    const st_log *log = &self->window.replay.log;
    const st_entry *last = end;
    while (last > log->entries.items && !st_entry_is_work(last))
        last--;
    *found = false;
    if (!st_entry_is_work(last) || !(last->flags & STEPTRACE_FAILED) || last->error != end->error)
        return true;
    if (!add_bad_index(self, last, found, error))
        return false;
    if (!*found)
        st_verdict_insert(self->verdict, 0, describe_exception(log, last));
    return *found = true;
}

static bool diagnose_exception(st_search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_log *log = &self->window.replay.log;
    const st_entry *failed = st_failed_operator(log);
    const st_entry *place = failed ? failed : st_find_entry(log, -1, STEPTRACE_FAILURE);
    bool found = false;
    if (failed && !add_bad_index(self, failed, &found, error))
        return false;
    if (place && !found)
        st_verdict_insert(verdict, 0, describe_exception(log, place));
    int64_t trials = verdict->trials;
    size_t raiser = (size_t)(self->rank - self->trace->ranks.items);
    if (!st_diagnose_numbers(self, (st_lead){{verdict->symptom.step, -1}, NULL, false}, true, explained,
                             error))
        return false;
    /* That the job looked at a number just before it ended does not prove that it ended because of it. */
    const st_entry *root = *explained || verdict->trials != trials ? NULL
                           : failed                                ? failed
                                                                   : last_result(log);
    if (root && !st_search_look_behind(self, root, failed ? 0 : verdict->findings.count, explained, error))
        return false;
    return failed || !place ||
           (st_search_focus(self, raiser, error) && st_diagnose_leftover(self, &found, error));
}

static bool is_stuck_at_work(const st_rank_replay *rank)
{
    const st_entry *event = rank->timed_out ? st_find_unfinished(&rank->log) : NULL;
    const char *name = event ? st_log_text(&rank->log, st_outermost_event(&rank->log, event)->name) : NULL;
    return name && !strstr(name, "c10d") && !strstr(name, "nccl");
}

static size_t count_calls(const st_log *log)
{
    size_t count = 0;
    ST_EACH_ENTRY (entry, log)
        count += entry->kind == STEPTRACE_ISSUED;
    return count;
}

/* Logs may lag behind a stuck device, and not show who waits for whom. In a replay the rank that is waited
 * for is still in an operator or kernel, and has called fewer collectives. */
static bool turn_to_awaited_rank(st_search *self, st_error *error)
{
    const st_replay *replay = &self->window.replay;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        const st_rank_replay *rank = &replay->ranks.items[i];
        if (is_stuck_at_work(rank) && count_calls(&rank->log) < count_calls(&replay->log))
            return st_search_focus(self, i, error);
    }
    return true;
}

bool st_diagnose_failure(st_search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_symptom *symptom = &verdict->symptom;
    bool is_hang = strcmp(symptom->kind, "hang") == 0 || strcmp(symptom->kind, "killed") == 0;
    if ((*explained = is_hang && st_diagnose_from_stack(self)))
        return true;
    if (!st_search_show(self, symptom->step, 1, error) ||
        (is_hang && !self->all->standstill->kind && !turn_to_awaited_rank(self, error)))
        return false;
    bool is_exit = strcmp(symptom->kind, "exit") == 0;
    if (is_exit && !st_diagnose_vanished_rank(self, explained, error))
        return false;
    if (is_exit && strcmp(symptom->kind, "exit") != 0)
        return true;
    const st_replay *replay = &self->window.replay;
    const st_entry *failure = st_find_entry(&replay->log, -1, STEPTRACE_FAILURE);
    bool is_victim = is_exit && failure && st_is_communication_error(&replay->log, failure);
    bool is_back = replay->timed_out && !st_find_flagged_event(&replay->log, STEPTRACE_FAULTED) && !failure
                       ? is_hang
                       : replay->symptom == ST_REPRODUCED && !is_victim;
    if (!is_back || replay->fidelity == ST_DIVERGED) {
        const char *kind = is_hang ? "stuck"
                           : strcmp(symptom->kind, "crash") == 0 || strcmp(symptom->kind, "fault") == 0
                               ? "fault"
                               : "exception";
        st_finding candidate = st_finding_in_step(kind, symptom->step,
                                                  st_format("%s; no operator is accused", symptom->message));
        candidate.source = st_source_copy(&symptom->source);
        bool ran = st_search_give_up(self, "the failure", candidate, error);
        *explained = verdict->conclusion == ST_FOUND;
        return ran;
    }
    verdict->reproduction = ST_REPRODUCED;
    const st_entry *stop = st_find_stop(replay);
    *explained = stop != NULL;
    return stop ? diagnose_stop(self, stop, error) : diagnose_exception(self, explained, error);
}

bool st_diagnose_ignored_error(st_search *self, st_error *error)
{
    const st_symptom *ignored = &self->outcome->ignored;
    if (!st_search_show(self, ignored->step, 1, error))
        return false;
    const st_entry *call = st_find_ignored_error(&self->taint->flow, NULL);
    self->verdict->conclusion = ST_FOUND;
    self->verdict->reproduction = call ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    if (call)
        st_verdict_insert(self->verdict, 0, st_describe_library_error(&self->window.replay.log, call));
    else
        st_verdict_give_up(self->verdict, st_format("%s at step %" PRId64
                                                    ", but in a replay it did not, or the job made up for it",
                                                    ignored->message, ignored->step));
    return true;
}
