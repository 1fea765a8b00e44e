/* Follows a non-finite number of one run back through its steps. */
#include "base/value.h"
#include "bisect/one_run.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_MOVES = 6
};

static bool is_scaler_check(const st_log *log, const st_entry *entry)
{
    return strcmp(st_log_text(log, entry->name), "aten._amp_foreach_non_finite_check_and_unscale_") == 0;
}

static bool is_led_to(const st_log *log, const st_entry *entry, const st_value *value, const st_lead *from)
{
    if (entry->step != from->place.step || !st_non_finite(&value->summary))
        return false;
    if (from->scaler)
        return value->role == STEPTRACE_READ && is_scaler_check(log, entry);
    return st_entry_is_point(entry) && entry->ordinal == from->place.ordinal &&
           (from->name ? strcmp(st_log_text(log, value->name), from->name) == 0
                       : value->role == STEPTRACE_LOSS);
}

static st_cause follow(const st_search *self, const st_lead *from)
{
    const st_log *log = &self->window.replay.log;
    if (from->place.ordinal < 0 && !from->scaler)
        return st_taint_cause_of_failure(self->taint, st_failed_operator(log));
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (is_led_to(log, entry, value, from))
                return st_taint_cause(self->taint, value);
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

/* Moves back through the steps until the cause lies within those that were replayed. */
static bool chase(st_search *self, st_lead *from, st_cause *cause, st_error *error)
{
    int64_t depth = 1;
    for (int moves = 0;; moves++) {
        size_t asked = (size_t)(self->rank - self->trace->ranks.items);
        if (!st_search_show(self, from->place.step, depth, error))
            return false;
        *cause = follow(self, from);
        if (!st_search_focus_on(self, cause->taint, error))
            return false;
        if (cause->kind < ST_CAUSE_EARLIER || moves == MOST_MOVES ||
            self->window.replay.fidelity == ST_DIVERGED)
            return true;
        if (cause->kind == ST_CAUSE_UNKNOWN) {
            if (!st_search_focus(self, asked, error))
                return false;
            depth *= 2;
            continue;
        }
        const st_log *log = &self->window.replay.log;
        const st_tensor_history *past = st_history_find(self->history, log, cause->value);
        free(from->name);
        *from = (st_lead){
            {past->since, past->ordinal}, st_format("%s", st_log_text(log, cause->value->name)), false};
        depth = 1;
    }
}

/* Equal for one operator or allocation in different steps, and 0 for any other cause. */
static uint64_t place_of(const st_search *self, st_cause cause)
{
    if ((cause.kind != ST_CAUSE_OPERATOR && cause.kind != ST_CAUSE_UNWRITTEN) ||
        self->window.replay.fidelity == ST_DIVERGED)
        return 0;
    const char *name = st_log_text(&self->window.replay.log, cause.entry->name);
    return st_hash(name, strlen(name), (uint64_t)cause.entry->line);
}

static bool chase_skip(st_search *self, size_t rank, int64_t step, st_lead *from, st_cause *cause,
                       st_error *error)
{
    free(from->name);
    *from = (st_lead){{step, -1}, NULL, true};
    return st_search_focus(self, rank, error) && chase(self, from, cause, error);
}

/* A scaler's first skips may be routine overflows, and the lead's step may come after the first that is not.
 * What it fails on in the end, at its lowest scale, is no routine, so this finds the first step with that
 * cause. */
static bool chase_skips(st_search *self, st_lead *from, st_cause *cause, st_error *error)
{
    size_t rank = (size_t)(self->rank - self->trace->ranks.items);
    int64_t lead = from->place.step;
    int64_t bad = self->outcome->steps - 1;
    if (!chase_skip(self, rank, bad, from, cause, error))
        return false;
    uint64_t lasting = place_of(self, *cause);
    if (!lasting)
        return chase_skip(self, rank, lead, from, cause, error);
    for (int64_t good = -1; good + 1 < bad;) {
        int64_t likeliest = bad > lead ? lead : lead - 1;
        int64_t step = good < likeliest && likeliest < bad ? likeliest : (good + bad) / 2;
        if (!chase_skip(self, rank, step, from, cause, error))
            return false;
        *(place_of(self, *cause) == lasting ? &bad : &good) = step;
    }
    return chase_skip(self, rank, bad, from, cause, error);
}

/* The last entry that reads a number with this cause. */
static const st_entry *last_dependent(const st_search *self, st_cause cause)
{
    const st_log *log = &self->window.replay.log;
    const st_entry *last = cause.entry;
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry > last && value->role != STEPTRACE_WRITE &&
                st_taint_cause(self->taint, value).entry == cause.entry)
                last = entry;
    return last;
}

/* The data does not lead back to the forward pass where the backward pass computes it again, as a compiled
 * one does, or where it fails on the same operands, as both do in a division by zero. */
static st_cause prefer_forward(const st_search *self, st_cause cause)
{
    const st_log *log = &self->window.replay.log;
    if (cause.kind != ST_CAUSE_OPERATOR || cause.entry->phase != STEPTRACE_PHASE_BACKWARD)
        return cause;
    ST_EACH_ENTRY (point, log) {
        ST_EACH_VALUE (loss, log, point) {
            if (point->step != cause.entry->step || point >= cause.entry || loss->role != STEPTRACE_LOSS)
                continue;
            st_cause forward = st_taint_cause(self->taint, loss);
            if (forward.kind == ST_CAUSE_OPERATOR && forward.taint == self->taint &&
                (cause.entry->kind == STEPTRACE_KERNEL ||
                 (forward.entry->file == cause.entry->file && forward.entry->line == cause.entry->line)))
                return forward;
        }
    }
    return cause;
}

static bool is_read_before(const st_flow *flow, const st_value *write, const st_entry *end)
{
    for (const st_entry *entry = st_flow_owner(flow, write) + 1; entry < end; entry++)
        ST_EACH_VALUE (read, flow->log, entry)
            if (read->role == STEPTRACE_READ && read->storage == write->storage)
                return true;
    return false;
}

/* Native code that hands on a NaN which an operator made earlier in the step is not its cause. A NaN that
 * other operators took up, as in a metric, needs no such reader to explain it. */
static st_cause see_through_native_code(const st_search *self, st_cause cause)
{
    const st_log *log = &self->window.replay.log;
    const st_value *made = cause.kind == ST_CAUSE_DATA && cause.entry->kind == STEPTRACE_CALL && cause.value
                               ? st_flow_next_write(&self->taint->flow, cause.value, NULL)
                               : NULL;
    if (cause.kind != ST_CAUSE_UNSEEN && (!made || st_non_finite(&made->summary)))
        return cause;
    for (const st_entry *entry = cause.entry;
         entry > log->entries.items && entry[-1].step == cause.entry->step;) {
        entry--;
        ST_EACH_VALUE (write, log, entry) {
            st_cause earlier =
                write->role == STEPTRACE_WRITE && write->summary.nans + write->summary.positive_infinities
                    ? st_taint_cause(self->taint, write)
                    : (st_cause){0};
            if (earlier.kind != ST_CAUSE_OPERATOR || earlier.taint != self->taint ||
                is_read_before(&self->taint->flow, write, cause.entry))
                continue;
            st_verdict_note(self->verdict, st_format("Not observed: from there, the number seems to pass "
                                                     "through NumPy or native code to %s:%d.",
                                                     st_log_text(log, cause.entry->file), cause.entry->line));
            return earlier;
        }
    }
    return cause;
}

/* A tensor that has held NaNs since the start may be fresh memory from before the loop. This moves the
 * window. */
static bool look_for_allocation(st_search *self, const char *name, bool *found, st_error *error)
{
    *found = false;
    if (!st_search_show(self, 0, 0, error))
        return false;
    const st_log *log = &self->window.replay.log;
    const st_entry *start = st_find_entry(log, 0, STEPTRACE_SNAPSHOT);
    const st_value *value = st_value_find(log, start, STEPTRACE_VARIABLE, name);
    value = value ? value : st_value_find(log, start, STEPTRACE_BUFFER, name);
    value = value ? value : st_value_find(log, start, STEPTRACE_WEIGHT, name);
    st_cause cause = value ? st_taint_cause(self->taint, value) : (st_cause){0};
    if (!(*found = cause.kind == ST_CAUSE_UNWRITTEN))
        return true;
    st_finding finding =
        st_finding_at("uninitialised_read", log, cause.entry,
                      st_format("allocated %s, of which a part is read although nothing wrote it", name));
    finding.tensor = st_format("%s", name);
    finding.step = self->verdict->findings.items[0].step; /* where it is read */
    finding.event = finding.events = -1;
    st_verdict_insert(self->verdict, 0, finding);
    return true;
}

/* For a cause outside the operators: the tensor's name if it has never been finite, or NULL. */
static char *name_if_never_finite(const st_search *self, st_cause cause)
{
    const st_log *log = &self->window.replay.log;
    if (cause.kind != ST_CAUSE_DATA && cause.kind != ST_CAUSE_UNSEEN)
        return NULL;
    const st_value *name = cause.value ? st_flow_name(&self->taint->flow, cause.value, false) : NULL;
    const st_tensor_history *past = name ? st_history_find(self->history, log, name) : NULL;
    return past && past->first_nans ? st_format("%s", st_log_text(log, name->name)) : NULL;
}

static bool explain(st_search *self, st_cause cause, bool is_guess, bool *found, st_error *error)
{
    st_verdict *verdict = self->verdict;
    /* These two say only that no operator computed it, which an experiment should be able to improve on. */
    bool is_vague = cause.kind == ST_CAUSE_UNWRITTEN || cause.kind == ST_CAUSE_UNSEEN;
    bool is_argument = cause.kind == ST_CAUSE_DATA && cause.entry->kind == STEPTRACE_CALL;
    bool has_deeper = false;
    char *name = name_if_never_finite(self, cause);
    if (!name && (is_vague || is_argument || cause.kind == ST_CAUSE_OPERATOR) &&
        !st_search_look_behind(self,
                               cause.kind == ST_CAUSE_UNWRITTEN ? last_dependent(self, cause) : cause.entry,
                               0, &has_deeper, error))
        return false;
    *found = has_deeper || !is_guess || cause.kind != ST_CAUSE_UNWRITTEN;
    if (*found && (!has_deeper || cause.kind == ST_CAUSE_OPERATOR))
        st_verdict_insert(verdict, has_deeper, st_describe_cause(self->taint, cause));
    bool ran = !name || look_for_allocation(self, name, &has_deeper, error);
    if (name && has_deeper) { /* it did not come with the data after all */
        st_finding *reader = &verdict->findings.items[1];
        free(reader->summary);
        reader->summary = st_format("the unwritten part of %s is used here", name);
    }
    free(name);
    if (*found && !has_deeper && (is_vague || cause.kind > ST_CAUSE_UNSEEN))
        st_verdict_give_up(verdict, st_format("no replayed operator wrote the first non-finite number"));
    return ran;
}

bool st_diagnose_numbers(st_search *self, st_lead from, bool is_guess, bool *found, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_cause cause;
    const st_rank *seen_on = self->rank;
    bool ran = (from.scaler ? chase_skips : chase)(self, &from, &cause, error);
    free(from.name);
    const st_replay *replay = &self->window.replay;
    *found = ran && !(is_guess && (cause.kind == ST_CAUSE_NONE || is_routine(&replay->log, cause)));
    if (!*found)
        return ran && st_search_focus(self, (size_t)(seen_on - self->trace->ranks.items), error);
    if (cause.kind == ST_CAUSE_NONE || replay->fidelity == ST_DIVERGED) {
        char *summary = st_format(
            "the recording holds a non-finite number here; not reproduced, so no operator is accused");
        return st_search_give_up(self, "the non-finite number",
                                 st_finding_in_step("non_finite", from.place.step, summary), error);
    }
    if (verdict->reproduction == ST_NO_SYMPTOM)
        verdict->reproduction = ST_REPRODUCED;
    if (self->rank != seen_on)
        st_verdict_note(verdict, st_format("The number reached rank %" PRId64 " from rank %" PRId64
                                           ", through a collective, a send or the weights.",
                                           seen_on->number, self->rank->number));
    return explain(self, see_through_native_code(self, prefer_forward(self, cause)), is_guess, found, error);
}
