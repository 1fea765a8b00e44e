/* Finds the cause of one run's failure. */
#include "base/value.h"
#include "bisect/bad_index.h"
#include "bisect/blame.h"
#include "bisect/experiments.h"
#include "bisect/non_finite.h"
#include "bisect/stopped.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_MOVES = 6
};

typedef struct {
    st_verdict *verdict;
    st_trace *trace;
    const st_rank_outcome *outcome;
    st_window window;
    st_history history;
    st_taint taint;
} search;

/* A value in the replayed steps to follow back from. */
typedef struct {
    st_place place; /* with an ordinal of -1: the failure, or with `scaler` the gradients that it checked */
    char *name;     /* or NULL for the point's first non-finite loss or state */
    bool scaler;
} lead;

static bool show(search *self, int64_t last, int64_t depth, st_error *error)
{
    int64_t trials = self->verdict->trials;
    if (!st_window_show(&self->window, last, depth, self->verdict, error))
        return false;
    if (self->verdict->trials == trials) /* the window has not moved */
        return true;
    st_taint_free(&self->taint);
    st_history_free(&self->history);
    int64_t first = self->window.request.first;
    st_cursor cursor;
    st_cursor_open(&cursor, self->trace, &self->trace->ranks.items[0], 0);
    while (st_cursor_next(&cursor, error) && cursor.step <= first)
        ST_EACH_ENTRY (entry, &cursor.log)
            if (st_entry_is_point(entry) && (cursor.step < first || entry->kind != STEPTRACE_UPDATE))
                st_history_add(&self->history, &cursor.log, entry);
    st_cursor_close(&cursor);
    st_taint_init(&self->taint, &self->window.replay.log, &self->history, first);
    return !cursor.failed;
}

/* The operator whose error ended the job, if one did. A job may also catch an error and go on. */
static const st_entry *failed_operator(const st_log *log)
{
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    bool is_last = true;
    for (size_t i = log->entries.count; i-- > 0;) {
        const st_entry *entry = &log->entries.items[i];
        if (!st_entry_is_work(entry))
            continue;
        if (entry->flags & STEPTRACE_FAILED && failure && (is_last || failure->error == entry->error))
            return entry;
        is_last = false;
    }
    return NULL;
}

static bool is_scaler_check(const st_log *log, const st_entry *entry)
{
    return strcmp(st_log_text(log, entry->name), "aten._amp_foreach_non_finite_check_and_unscale_") == 0;
}

static bool is_led_to(const st_log *log, const st_entry *entry, const st_value *value, const lead *from)
{
    if (entry->step != from->place.step || !st_non_finite(&value->summary))
        return false;
    if (from->scaler)
        return value->role == STEPTRACE_READ && is_scaler_check(log, entry);
    return st_entry_is_point(entry) && entry->ordinal == from->place.ordinal &&
           (from->name ? strcmp(st_log_text(log, value->name), from->name) == 0
                       : value->role == STEPTRACE_LOSS);
}

static st_cause follow(const search *self, const lead *from)
{
    const st_log *log = &self->window.replay.log;
    if (from->place.ordinal < 0 && !from->scaler)
        return st_taint_cause_of_failure(&self->taint, failed_operator(log));
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (is_led_to(log, entry, value, from))
                return st_taint_cause(&self->taint, value);
    return (st_cause){0};
}

/* Scaled gradients overflow as a matter of routine while the loss is finite. */
static bool is_routine(const st_log *log, st_cause cause)
{
    if (cause.kind != ST_CAUSE_OPERATOR || cause.entry->phase != STEPTRACE_PHASE_BACKWARD)
        return false;
    ST_EACH_ENTRY (entry, log)
        if (entry > cause.entry && entry->step == cause.entry->step && is_scaler_check(log, entry))
            return true;
    return false;
}

/* `candidate` is what the records alone say. It is taken over, and dropped if an experiment does better. */
static bool give_up_on_replay(search *self, const char *what, st_finding candidate, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_replay *replay = &self->window.replay;
    bool diverged = replay->fidelity == ST_DIVERGED;
    bool found = false;
    verdict->reproduction = replay->symptom == ST_REPRODUCED ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    bool ran = st_explain_unfaithful(&self->window, verdict, &found, error);
    if (found) {
        st_finding_free(&candidate);
        return ran;
    }
    if (replay->symptom == ST_REPRODUCED && diverged)
        st_verdict_give_up(verdict, st_format("%s came back, but in a replay that diverged: %s", what,
                                              replay->comparison.difference));
    else
        st_verdict_give_up(verdict,
                           st_format("%s at step %" PRId64 " was not reproduced%s%s", what, candidate.step,
                                     diverged ? ": " : ", though the replay was faithful up to there",
                                     diverged ? replay->comparison.difference : ""));
    st_verdict_insert(verdict, 0, candidate);
    return ran;
}

static bool look_behind(search *self, const st_entry *root, size_t position, bool *found, st_error *error)
{
    return st_look_behind(&self->window, &self->taint.flow, &self->history, root, self->verdict, position,
                          found, error);
}

/* Moves back through the steps until the cause lies within those that were replayed. */
static bool chase(search *self, lead *from, st_cause *cause, st_error *error)
{
    int64_t depth = 1;
    for (int moves = 0;; moves++) {
        if (!show(self, from->place.step, depth, error))
            return false;
        *cause = follow(self, from);
        if (cause->kind < ST_CAUSE_EARLIER || moves == MOST_MOVES ||
            self->window.replay.fidelity == ST_DIVERGED)
            return true;
        if (cause->kind == ST_CAUSE_UNKNOWN) {
            depth *= 2;
            continue;
        }
        const st_log *log = &self->window.replay.log;
        const st_tensor_history *past = st_history_find(&self->history, log, cause->value);
        free(from->name);
        *from = (lead){
            {past->since, past->ordinal}, st_format("%s", st_log_text(log, cause->value->name)), false};
        depth = 1;
    }
}

/* The last entry that reads a number with this cause. */
static const st_entry *last_dependent(const search *self, st_cause cause)
{
    const st_log *log = &self->window.replay.log;
    const st_entry *last = cause.entry;
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry > last && value->role != STEPTRACE_WRITE &&
                st_taint_cause(&self->taint, value).entry == cause.entry)
                last = entry;
    return last;
}

/* Sets `found` if it adds a finding. Where the lead is only a guess, finding nothing is no setback. */
static bool diagnose_numbers(search *self, lead from, bool is_guess, bool *found, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_cause cause;
    bool ran = chase(self, &from, &cause, error);
    free(from.name);
    const st_replay *replay = &self->window.replay;
    *found = ran && !(is_guess && (cause.kind == ST_CAUSE_NONE || is_routine(&replay->log, cause)));
    if (!*found)
        return ran;
    if (cause.kind == ST_CAUSE_NONE || replay->fidelity == ST_DIVERGED) {
        char *summary = st_format(
            "the recording holds a non-finite number here; not reproduced, so no operator is accused");
        return give_up_on_replay(self, "the non-finite number",
                                 st_finding_in_step("non_finite", from.place.step, summary), error);
    }
    if (verdict->reproduction == ST_NO_SYMPTOM)
        verdict->reproduction = ST_REPRODUCED;
    /* These two say only that no operator computed it, which an experiment should be able to improve on. */
    bool is_vague = cause.kind == ST_CAUSE_UNWRITTEN || cause.kind == ST_CAUSE_UNSEEN;
    bool has_deeper = false;
    if ((is_vague || cause.kind == ST_CAUSE_OPERATOR) &&
        !look_behind(self, is_vague ? last_dependent(self, cause) : cause.entry, 0, &has_deeper, error))
        return false;
    *found = has_deeper || !is_guess || cause.kind != ST_CAUSE_UNWRITTEN;
    if (!*found)
        return true;
    if (!has_deeper || !is_vague)
        st_verdict_insert(verdict, has_deeper, st_describe_cause(&self->taint, cause));
    if (!has_deeper && (is_vague || cause.kind > ST_CAUSE_UNSEEN))
        st_verdict_give_up(verdict, st_format("no replayed operator wrote the first non-finite number"));
    return true;
}

static bool add_bad_index(search *self, const st_entry *failed, bool *found, st_error *error)
{
    st_log records = {0};
    const st_request *request = &self->window.request;
    bool read = st_read_steps(self->trace, &self->trace->ranks.items[0], request->first, request->last,
                              &records, error);
    st_finding finding;
    if ((*found = read && st_find_bad_index(&self->taint.flow, failed, &records, &finding)))
        st_verdict_insert(self->verdict, 0, finding);
    st_log_free(&records);
    return read;
}

static bool diagnose_stop(search *self, const st_entry *stop, st_error *error)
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
    return add_bad_index(self, outermost, &found, error) && look_behind(self, outermost, 0, &found, error);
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

static bool diagnose_exception(search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_log *log = &self->window.replay.log;
    const st_entry *failed = failed_operator(log);
    const st_entry *place = failed ? failed : st_find_entry(log, -1, STEPTRACE_FAILURE);
    bool found = false;
    if (failed && !add_bad_index(self, failed, &found, error))
        return false;
    if (place && !found)
        st_verdict_insert(verdict, 0, describe_exception(log, place));
    int64_t trials = verdict->trials;
    if (!diagnose_numbers(self, (lead){{verdict->symptom.step, -1}, NULL, false}, true, explained, error))
        return false;
    /* That the job looked at a number just before it ended does not prove that it ended because of it. */
    const st_entry *root = *explained || verdict->trials != trials ? NULL
                           : failed                                ? failed
                                                                   : last_result(log);
    return !root || look_behind(self, root, failed ? 0 : verdict->findings.count, explained, error);
}

static bool diagnose_failure(search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_symptom *symptom = &verdict->symptom;
    if (!show(self, symptom->step, 1, error))
        return false;
    const st_replay *replay = &self->window.replay;
    bool is_hang = strcmp(symptom->kind, "hang") == 0 || strcmp(symptom->kind, "killed") == 0;
    if ((replay->symptom != ST_REPRODUCED && !(is_hang && replay->timed_out)) ||
        replay->fidelity == ST_DIVERGED) {
        const char *kind = is_hang ? "stuck"
                           : strcmp(symptom->kind, "crash") == 0 || strcmp(symptom->kind, "fault") == 0
                               ? "fault"
                               : "exception";
        st_finding candidate = st_finding_in_step(kind, symptom->step,
                                                  st_format("%s; no operator is accused", symptom->message));
        candidate.source = st_source_copy(&symptom->source);
        bool ran = give_up_on_replay(self, "the failure", candidate, error);
        *explained = verdict->conclusion == ST_FOUND;
        return ran;
    }
    verdict->reproduction = ST_REPRODUCED;
    const st_entry *stop = st_find_stop(replay);
    *explained = stop != NULL;
    return stop ? diagnose_stop(self, stop, error) : diagnose_exception(self, explained, error);
}

static bool diagnose_ignored_error(search *self, st_error *error)
{
    const st_symptom *ignored = &self->outcome->ignored;
    if (!show(self, ignored->step, 1, error))
        return false;
    const st_entry *call = st_find_ignored_error(&self->taint.flow, NULL);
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

/* A job that was killed in the midst of its work has nothing to replay. */
static bool ended_in_step(search *self, bool *ended, st_error *error)
{
    const st_symptom *symptom = &self->verdict->symptom;
    *ended = strcmp(symptom->kind, "non_finite") != 0 && strcmp(symptom->kind, "library_error") != 0;
    if (!*ended)
        return true;
    st_log records = {0};
    bool read = st_read_steps(self->trace, self->trace->ranks.items,
                              symptom->step > 0 ? symptom->step - 1 : 0, symptom->step, &records, error);
    if (strcmp(symptom->kind, "killed") == 0)
        *ended = st_hang_patience(self->trace, &records) > 0;
    st_log_free(&records);
    return read;
}

/* A loss that was not finite once is reported only where nothing worse happened. */
static bool find_lead(const search *self, lead *from)
{
    const st_rank_outcome *outcome = self->outcome;
    if (outcome->bad_state.step >= 0)
        *from = (lead){outcome->bad_state, st_format("%s", outcome->bad_tensor), false};
    else if (outcome->lasting_loss.step >= 0)
        *from = (lead){outcome->lasting_loss, NULL, false};
    else if (outcome->stuck_scaler >= 0)
        *from = (lead){{outcome->stuck_scaler, -1}, NULL, true};
    else if (outcome->bad_loss.step >= 0 && self->verdict->findings.count == 0)
        *from = (lead){outcome->bad_loss, NULL, false};
    else
        return false;
    return true;
}

static bool diagnose(search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    bool explained = false;
    bool ended = false;
    verdict->conclusion = ST_FOUND;
    if (!ended_in_step(self, &ended, error) || (ended && !diagnose_failure(self, &explained, error)))
        return false;
    lead from;
    if (!explained && find_lead(self, &from)) {
        verdict->conclusion = ST_FOUND; /* this stands on its own replay */
        if (!diagnose_numbers(self, from, false, &explained, error))
            return false;
    }
    if (verdict->findings.count == 0 && self->outcome->ignored.kind)
        return diagnose_ignored_error(self, error);
    if (verdict->findings.count == 0) {
        st_verdict_give_up(verdict,
                           st_format("%s at step %" PRId64 ", with no exception and nothing non-finite "
                                     "to follow back",
                                     verdict->symptom.message, verdict->symptom.step));
        return true;
    }
    int64_t step = verdict->findings.items[0].step;
    if (self->outcome->bad_loss.step >= 0 && self->outcome->bad_loss.step < step)
        st_verdict_note(verdict,
                        st_format("The loss was not finite at step %" PRId64 " too, and the job recovered.",
                                  self->outcome->bad_loss.step));
    if (!verdict->next)
        st_suggest_replay(verdict, self->trace, step);
    return true;
}

/* True if the records alone settle the verdict. */
static bool settle(st_verdict *verdict, const st_trace *trace, const st_outcome *outcome)
{
    const st_rank_outcome *rank = outcome->first;
    bool has_gap = rank && (rank->gap || (!rank->exited && outcome->status == ST_FINISHED));
    bool has_anomaly =
        rank && (rank->bad_state.step >= 0 || rank->bad_loss.step >= 0 || rank->stuck_scaler >= 0);
    if (verdict->symptom.kind && !rank)
        st_verdict_give_up(verdict,
                           st_format("%s before it did anything with PyTorch", verdict->symptom.message));
    else if (has_gap && !has_anomaly)
        st_verdict_give_up(verdict,
                           st_format("nothing is wrong in the %" PRId64 " recorded steps, but the recording "
                                     "ends before the job did",
                                     outcome->steps));
    else if (verdict->symptom.kind && outcome->ranks.count > 1)
        st_verdict_give_up(verdict, st_format("this version finds causes in jobs of one rank only"));
    else if (verdict->symptom.kind)
        return false;
    else if (outcome->steps == 0)
        st_verdict_give_up(verdict, st_format("%s has no steps", trace->store.shown));
    else if (outcome->status == ST_RUNNING)
        st_verdict_give_up(verdict, st_format("the job is still running; nothing is wrong in its %" PRId64
                                              " steps so far",
                                              outcome->steps));
    else
        verdict->reason =
            st_format("%" PRId64 " steps finished, with finite losses and state", outcome->steps);
    return true;
}

bool st_bisect_one(st_verdict *verdict, st_trace *trace, const st_replay_options *options, st_error *error)
{
    st_outcome outcome;
    bool done = st_outcome_read(&outcome, trace, error);
    verdict->symptom = outcome.symptom;
    outcome.symptom = (st_symptom){0};
    for (size_t i = 0; i < outcome.notes.count; i++)
        st_verdict_note(verdict, st_format("%s", outcome.notes.items[i]));
    if (done && !settle(verdict, trace, &outcome)) {
        search self = {verdict, trace, outcome.first,
                       .window = {.trace = trace, .request.options = *options}};
        if (outcome.first->gap && strcmp(verdict->symptom.kind, "exit") == 0)
            verdict->symptom.kind = "non_finite"; /* the exit lies in the gap */
        done = diagnose(&self, error);
        st_taint_free(&self.taint);
        st_history_free(&self.history);
        st_replay_free(&self.window.replay);
    }
    st_outcome_free(&outcome);
    return done;
}
