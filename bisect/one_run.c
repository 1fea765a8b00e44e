/* Finds the cause of one run's failure. */
#include "base/value.h"
#include "bisect/bad_index.h"
#include "bisect/non_finite.h"
#include "bisect/search.h"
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
        if (entry->kind != STEPTRACE_OPERATOR)
            continue;
        if (entry->flags & STEPTRACE_FAILED && (is_last || (failure && failure->error == entry->error)))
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

static void give_up_on_replay(search *self, const char *what, int64_t step)
{
    const st_replay *replay = &self->window.replay;
    bool diverged = replay->fidelity == ST_DIVERGED;
    st_verdict_give_up(self->verdict,
                       st_format("%s at step %" PRId64 " was not reproduced%s%s", what, step,
                                 diverged ? ": " : ", though the replay was faithful up to there",
                                 diverged ? replay->comparison.difference : ""));
    self->verdict->reproduction = ST_NOT_REPRODUCED;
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
        give_up_on_replay(self, "the non-finite number", from.place.step);
        char *summary = st_format(
            "the recording holds a non-finite number here; not reproduced, so no operator is accused");
        st_verdict_insert(verdict, 0, st_finding_in_step("non_finite", from.place.step, summary));
        return true;
    }
    st_verdict_insert(verdict, 0, st_describe_cause(&self->taint, cause));
    if (verdict->reproduction == ST_NO_SYMPTOM)
        verdict->reproduction = ST_REPRODUCED;
    if (cause.kind >= ST_CAUSE_UNSEEN)
        st_verdict_give_up(verdict, st_format("no replayed operator wrote the first non-finite number"));
    return true;
}

static bool add_failure_finding(search *self, st_error *error)
{
    const st_log *log = &self->window.replay.log;
    const st_entry *failed = failed_operator(log);
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    const st_entry *place = failed ? failed : failure;
    if (!place)
        return true;
    st_log records = {0};
    const st_request *request = &self->window.request;
    bool read = st_read_steps(self->trace, &self->trace->ranks.items[0], request->first, request->last,
                              &records, error);
    st_finding finding;
    if (!failed || !st_find_bad_index(&self->taint.flow, failed, &records, &finding))
        finding =
            st_finding_at("exception", log, place, st_format("raised %s", st_log_text(log, place->error)));
    st_verdict_insert(self->verdict, 0, finding);
    st_log_free(&records);
    return read;
}

static bool diagnose_failure(search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_symptom *symptom = &verdict->symptom;
    if (!show(self, symptom->step, 1, error))
        return false;
    const st_replay *replay = &self->window.replay;
    if (replay->symptom != ST_REPRODUCED || replay->fidelity == ST_DIVERGED) {
        give_up_on_replay(self, "the failure", symptom->step);
        if (replay->symptom == ST_REPRODUCED) {
            st_verdict_give_up(verdict, st_format("the failure came back, but in a replay that diverged: %s",
                                                  replay->comparison.difference));
            verdict->reproduction = ST_REPRODUCED;
        }
        st_finding finding = st_finding_in_step("exception", symptom->step,
                                                st_format("%s; no operator is accused", symptom->message));
        finding.source = st_source_copy(&symptom->source);
        st_verdict_insert(verdict, 0, finding);
        return true;
    }
    verdict->reproduction = ST_REPRODUCED;
    return add_failure_finding(self, error) &&
           diagnose_numbers(self, (lead){{symptom->step, -1}, NULL, false}, true, explained, error);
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
    const char *kind = verdict->symptom.kind;
    bool explained = false;
    verdict->conclusion = ST_FOUND;
    if ((strcmp(kind, "exception") == 0 || strcmp(kind, "exit") == 0) &&
        !diagnose_failure(self, &explained, error))
        return false;
    lead from;
    if (!explained && find_lead(self, &from)) {
        verdict->conclusion = ST_FOUND; /* this stands on its own replay */
        if (!diagnose_numbers(self, from, false, &explained, error))
            return false;
    }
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
