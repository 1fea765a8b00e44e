#include "bisect/outcome.h"

#include "base/crashes.h"
#include "base/layout.h"
#include "base/value.h"
#include "bisect/history.h"
#include "bisect/ranks/standstill.h"
#include "store/cursor.h"
#include "store/damage.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

const char st_no_step_advice[] =
    "No training step was seen: no torch.optim optimizer stepped in a Python "
    "that steptrace could join. If the loop updates its weights itself, name them with "
    "steptrace.track(...) and call steptrace.step() after each update. A trainer in C or CUDA uses "
    "steptrace_trainer.h.";

enum {
    MOST_ROUTINE_SKIPS = 7
};

typedef struct {
    st_rank_outcome *outcome;
    st_traffic *traffic;
    st_history history;
    double earlier_pause;
    bool has_lost_a_call;  /* in this step, so a wrapped exception is no news either */
    int64_t last_bad_loss; /* its step */
    double scale;
    int64_t skipping_since;
} scan;

const char *st_status_name(st_status status)
{
    return (const char *[]){"running", "finished", "failed", "hung", "killed"}[status];
}

static void scan_loss(scan *self, const st_log *log, const st_entry *entry)
{
    st_rank_outcome *outcome = self->outcome;
    ST_EACH_VALUE (value, log, entry) {
        if (value->role != STEPTRACE_LOSS)
            continue;
        st_place here = {entry->step, entry->ordinal};
        outcome->has_loss = value->flags & STEPTRACE_SAMPLED;
        outcome->loss = value->sample;
        if (st_non_finite(&value->summary))
            self->last_bad_loss = entry->step;
        if (st_non_finite(&value->summary) && outcome->lasting_loss.step < 0)
            outcome->lasting_loss = here;
        if (st_non_finite(&value->summary) && outcome->bad_loss.step < 0)
            outcome->bad_loss = here;
    }
}

static void scan_scale(scan *self, const st_entry *entry, double scale)
{
    if (scale >= self->scale && scale > 0)
        self->skipping_since = self->outcome->stuck_scaler = -1;
    else if (self->skipping_since < 0)
        self->skipping_since = entry->step;
    /* A run's first skips only find the scale, until below 1 scaling cannot be why gradients overflow. */
    bool had_updates = self->skipping_since > 1;
    if (self->skipping_since >= 0 && self->outcome->stuck_scaler < 0 &&
        (scale < 1 || (had_updates && entry->step - self->skipping_since >= MOST_ROUTINE_SKIPS)))
        self->outcome->stuck_scaler = had_updates ? self->skipping_since : entry->step;
    self->scale = scale;
}

static void scan_update(scan *self, const st_log *log, const st_entry *entry)
{
    st_rank_outcome *outcome = self->outcome;
    const st_value *first = NULL;
    st_place earliest = {-1, 0};
    outcome->steps = entry->step + 1;
    self->earlier_pause = entry->step > 0 ? outcome->pace.pause : 0; /* step 0 holds the start-up */
    outcome->pace.pause = 0;
    if (self->last_bad_loss < entry->step) /* no micro-batch had one */
        outcome->lasting_loss.step = -1;
    ST_EACH_VALUE (value, log, entry) {
        if (value->role == STEPTRACE_SCALER &&
            fnmatch("@(GradScaler._scale|loss_scale)", st_log_text(log, value->name), FNM_EXTMATCH) == 0)
            scan_scale(self, entry, value->sample);
        /* Buffers collect infinities in earnest, as masks and running extremes. */
        bool counts = value->role == STEPTRACE_BUFFER ? value->summary.nans : st_non_finite(&value->summary);
        const st_tensor_history *tensor = counts ? st_history_find(&self->history, log, value) : NULL;
        if (tensor && tensor->since >= 0 && (!first || tensor->since < earliest.step)) {
            first = value;
            earliest = (st_place){tensor->since, tensor->ordinal};
        }
    }
    if (earliest.step != outcome->bad_state.step) {
        free(outcome->bad_tensor);
        outcome->bad_tensor = first ? st_format("%s", st_log_text(log, first->name)) : NULL;
    }
    outcome->bad_state = earliest;
}

static void scan_failure(const scan *self, const st_log *log, const st_entry *entry)
{
    st_rank_outcome *outcome = self->outcome;
    const char *message = st_log_text(log, entry->error);
    bool is_wanted = entry->time > self->traffic->until;
    outcome->has_lost_a_peer = !is_wanted && (self->has_lost_a_call || st_is_communication_error(log, entry));
    outcome->has_raised = !is_wanted && !outcome->has_lost_a_peer && st_is_own_failure(log, entry);
    outcome->has_timed_out = outcome->has_lost_a_peer &&
                             fnmatch("*@(timed out|timeout)*", message, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    const char *kind = !outcome->has_raised && !outcome->has_lost_a_peer ? "killed"
                       : entry->flags & STEPTRACE_FAULTED                ? "fault"
                                                                         : "exception";
    outcome->failure = (st_symptom){
        kind, entry->step, outcome->rank, st_format("%s", message), st_source_of(log, entry), NULL};
    outcome->failed_at = entry->time;
}

static void scan_entry(scan *self, const st_log *log, const st_entry *entry)
{
    st_rank_outcome *outcome = self->outcome;
    if (entry->time <= self->traffic->until)
        st_pace_add(&outcome->pace, entry);
    if (entry->kind == STEPTRACE_COMPLETED && entry->flags & STEPTRACE_FAILED)
        self->has_lost_a_call |= st_is_communication_error(log, entry);
    self->has_lost_a_call &= entry->kind != STEPTRACE_UPDATE;
    if (entry->kind == STEPTRACE_EXIT)
        outcome->has_left = !outcome->failure.kind && entry->time <= self->traffic->until;
    if (entry->kind == STEPTRACE_UPDATE || entry->kind == STEPTRACE_SNAPSHOT)
        st_history_add(&self->history, log, entry);
    if (entry->kind == STEPTRACE_UPDATE)
        scan_update(self, log, entry);
    if (entry->kind == STEPTRACE_BACKWARD)
        scan_loss(self, log, entry);
    outcome->exited |= entry->kind == STEPTRACE_EXIT;
    if (entry->kind == STEPTRACE_GAP && !outcome->gap)
        outcome->gap = st_format("%s", st_log_text(log, entry->error));
    if (entry->kind == STEPTRACE_FAILURE && !outcome->failure.kind)
        scan_failure(self, log, entry);
    if (st_entry_is_traffic(entry))
        st_traffic_add(self->traffic, outcome->rank, log, entry);
    if (entry->kind == STEPTRACE_LIBRARY && entry->flags & STEPTRACE_FAILED && !outcome->ignored.kind &&
        !st_status_invites_retry(st_log_text(log, entry->error)))
        outcome->ignored = (st_symptom){
            "library_error",
            entry->step,
            outcome->rank,
            st_format("%s returned %s", st_log_text(log, entry->name), st_log_text(log, entry->error)),
            st_source_of(log, entry),
            NULL};
    if (entry->file && (st_entry_is_point(entry) || entry->kind == STEPTRACE_ISSUED)) {
        st_source_free(&outcome->last_seen);
        outcome->last_seen = st_source_of(log, entry);
    }
}

static bool scan_rank(st_rank_outcome *outcome, st_traffic *traffic, st_trace *trace, const st_rank *rank,
                      st_error *error)
{
    *outcome = (st_rank_outcome){.rank = rank->number,
                                 .bad_state.step = -1,
                                 .bad_loss.step = -1,
                                 .lasting_loss.step = -1,
                                 .stuck_scaler = -1};
    scan self = {.outcome = outcome, .traffic = traffic, .skipping_since = -1};
    st_traffic_begin_rank(traffic, trace, rank);
    st_cursor cursor;
    st_cursor_open_readable(&cursor, trace, rank);
    while (st_cursor_next(&cursor, error))
        ST_EACH_ENTRY (entry, &cursor.log)
            scan_entry(&self, &cursor.log, entry);
    st_cursor_close(&cursor);
    st_history_free(&self.history);
    st_traffic_end_rank(traffic, outcome->steps);
    outcome->pace.pause = fmax(outcome->pace.pause, self.earlier_pause);
    return !cursor.failed && ((outcome->has_left && !trace->stall.entries.count) ||
                              st_stacks_read(&outcome->stacks, trace, rank, error) ||
                              st_trace_bear(trace, (st_damage){0}, error));
}

int64_t st_first_anomaly(const st_rank_outcome *rank)
{
    const int64_t steps[] = {rank->bad_state.step, rank->bad_loss.step, rank->stuck_scaler};
    int64_t first = INT64_MAX;
    for (size_t i = 0; i < ST_COUNT(steps); i++)
        first = steps[i] >= 0 && steps[i] < first ? steps[i] : first;
    return first;
}

/* The others fail because of the first to fail. */
static bool comes_before(const st_rank_outcome *a, const st_rank_outcome *b)
{
    if (a->has_raised != b->has_raised)
        return a->has_raised;
    if (a->failure.kind || b->failure.kind)
        return a->failure.kind && (!b->failure.kind || a->failed_at < b->failed_at);
    return st_first_anomaly(a) < st_first_anomaly(b);
}

static void set_symptom(st_outcome *outcome, const char *kind, int64_t step, const st_source *source,
                        char *message)
{
    outcome->symptom =
        (st_symptom){kind, step, outcome->first ? outcome->first->rank : 0, message, {0}, NULL};
    if (source)
        outcome->symptom.source = st_source_copy(source);
}

const st_source *st_last_place(const st_rank_outcome *rank)
{
    if (rank->stacks.source.file)
        return &rank->stacks.source;
    return rank->failure.source.file ? &rank->failure.source : &rank->last_seen;
}

static void judge_numbers(st_outcome *outcome, const st_rank_outcome *rank)
{
    if (rank->bad_state.step >= 0)
        set_symptom(outcome, "non_finite", rank->bad_state.step, NULL,
                    st_format("%s is not finite", rank->bad_tensor));
    else if (rank->stuck_scaler >= 0)
        set_symptom(outcome, "non_finite", rank->stuck_scaler, NULL,
                    st_format("the loss scaler skips every update"));
    else if (rank->bad_loss.step >= 0)
        set_symptom(outcome, "non_finite", rank->bad_loss.step, NULL, st_format("the loss is not finite"));
    else if (rank->ignored.kind)
        set_symptom(outcome, rank->ignored.kind, rank->ignored.step, &rank->ignored.source,
                    st_format("%s", rank->ignored.message));
    if (outcome->status == ST_FINISHED && (rank->bad_state.step >= 0 || rank->stuck_scaler >= 0))
        outcome->status = ST_FAILED;
}

static void judge(st_outcome *outcome, const st_trace *trace)
{
    static const st_rank_outcome none = {.bad_state.step = -1, .bad_loss.step = -1, .stuck_scaler = -1};
    const st_rank_outcome *rank = outcome->first ? outcome->first : &none;
    int64_t status = st_trace_figure(&trace->end, "status", 0);
    int64_t signal = rank->exited ? st_trace_figure(&trace->end, "signal", 0) : st_ending_signal(trace);
    outcome->status = trace->running ? ST_RUNNING : ST_FINISHED;
    bool stalled = trace->stall.entries.count;
    /* A rank that raises may leave the others hanging. */
    if (stalled && !(rank->has_raised && rank->failed_at < trace->stall.entries.items[0].time)) {
        outcome->status = ST_HUNG;
        set_symptom(outcome, "hang", rank->steps, st_last_place(rank), st_format("the job made no progress"));
    } else if (rank->failure.kind) {
        outcome->status = stalled                                     ? ST_HUNG
                          : strcmp(rank->failure.kind, "killed") == 0 ? ST_KILLED
                                                                      : ST_FAILED;
        set_symptom(outcome, rank->failure.kind, rank->failure.step, &rank->failure.source,
                    st_format("%s", rank->failure.message));
    } else if (signal) {
        outcome->status = st_signal_is_crash(signal) ? ST_FAILED : ST_KILLED;
        const char *name = sigabbrev_np((int)signal);
        set_symptom(outcome, st_signal_is_crash(signal) ? "crash" : "killed", rank->steps, &rank->last_seen,
                    st_format("the job was ended by SIG%s", name ? name : "NAL"));
    } else if (status && st_interrupted_at(trace) < INT64_MAX) {
        outcome->status = ST_KILLED;
        set_symptom(outcome, "killed", rank->steps, &rank->last_seen, st_format("the job was asked to end"));
    } else if (status) {
        outcome->status = ST_FAILED;
        set_symptom(outcome, "exit", rank->steps, NULL,
                    st_format("the job exited with status %" PRId64, status));
    } else if (!trace->running && !trace->end.entries.count && !rank->exited) {
        outcome->status = ST_KILLED;
        set_symptom(outcome, "killed", rank->steps, &rank->last_seen,
                    st_format(trace->superseded ? "the rank ended, and the job was restarted"
                                                : "the job and steptrace were killed"));
    } else {
        judge_numbers(outcome, rank);
    }
}

/* What the other ranks then raised, or died of, is no news. */
static void judge_standstill(st_outcome *outcome)
{
    const st_standstill *standstill = outcome->standstill;
    if (!standstill->kind || (outcome->first->has_raised && strcmp(outcome->symptom.kind, "hang") != 0))
        return;
    const st_rank_outcome *rank = outcome->first = &outcome->ranks.items[standstill->cause];
    const char *kind = standstill->kind == ST_DEAD_RANK ? "dead_rank"
                       : standstill->is_hang            ? "hang"
                                                        : "collective_mismatch";
    const st_entry *call = standstill->kind == ST_MISMATCH ? standstill->disagreement.culprit->call : NULL;
    bool is_at_call = call && (!standstill->is_hang || standstill->waits[standstill->cause].call == call);
    st_source source =
        is_at_call ? st_source_of(&standstill->traffic.calls, call) : st_source_copy(st_last_place(rank));
    st_symptom_free(&outcome->symptom);
    set_symptom(outcome, kind, is_at_call ? call->step : rank->steps, &source,
                st_summarise_standstill(standstill, outcome));
    st_source_free(&source);
    if (outcome->status == ST_FINISHED)
        outcome->status = ST_FAILED;
    else if (standstill->is_hang)
        outcome->status = ST_HUNG;
}

/* Where records are lacking, the step is only a bound. */
static void qualify_step(st_symptom *symptom, const st_rank_outcome *rank, const st_trace *trace)
{
    bool is_number = strcmp(symptom->kind, "non_finite") == 0;
    const char *doubt = NULL;
    if (is_number && st_trace_follows_dropped(trace, symptom->step))
        doubt = "or since an earlier step, which the disk budget dropped";
    else if (!is_number && rank->gap && !rank->failure.kind && symptom->step == rank->steps)
        doubt = "or at a later step: the recording stopped here";
    if (!doubt)
        return;
    char *message = st_format("%s (%s)", symptom->message, doubt);
    free(symptom->message);
    symptom->message = message;
}

static void add_notes(st_outcome *outcome, const st_trace *trace)
{
    for (size_t i = 0; i < outcome->ranks.count; i++) {
        const st_rank_outcome *rank = &outcome->ranks.items[i];
        if (rank->gap)
            ST_ADD(outcome->notes,
                   st_format("Rank %" PRId64 " has a gap: its recording stopped at step %" PRId64 ": %s.",
                             rank->rank, rank->steps, rank->gap));
        else if (!rank->exited && outcome->status == ST_FINISHED)
            ST_ADD(outcome->notes,
                   st_format("Rank %" PRId64 " may have a gap: its records end at step %" PRId64
                             " without its exit.",
                             rank->rank, rank->steps));
        if (rank->ignored.kind && outcome->symptom.kind != rank->ignored.kind)
            ST_ADD(outcome->notes, st_format("Rank %" PRId64 ", step %" PRId64 ": %s.", rank->rank,
                                             rank->ignored.step, rank->ignored.message));
    }
    st_trace_describe(trace, &outcome->notes);
    if (outcome->steps == 0 && outcome->status == ST_FINISHED && !(outcome->first && outcome->first->gap))
        ST_ADD(outcome->notes, st_format("%s", st_no_step_advice));
}

/* Each stream's first is only a candidate: it may be waiting for another, and one fault stops them all. */
static bool add_unfinished_launches(st_outcome *outcome, st_trace *trace, const st_rank *rank,
                                    st_error *error)
{
    st_log launches = {0};
    st_map streams = {0};
    const char *only = NULL;
    size_t candidates = 0;
    bool read = st_rank_file_read(&trace->store, rank, ST_LAUNCHES_FILE, &launches, error);
    ST_EACH_ENTRY (launch, &launches) {
        if (!read || !(launch->flags & STEPTRACE_UNFINISHED) ||
            st_map_get(&streams, launch->stream) != ST_NONE)
            continue;
        st_need(st_map_set(&streams, launch->stream, 0));
        const char *name = st_log_text(&launches, launch->name);
        only = candidates++ ? NULL : name;
        ST_ADD(outcome->notes, st_format("Rank %" PRId64 ", stream %" PRIu64
                                         ": the first launch that did not finish is %.200s, "
                                         "of step %" PRId64 ".",
                                         rank->number, launch->stream, name, launch->step));
    }
    if (only && rank->number == outcome->symptom.rank)
        outcome->symptom.kernel = st_format("%s", only);
    st_map_free(&streams);
    st_log_free(&launches);
    return read || st_trace_bear(trace, (st_damage){0}, error);
}

/* A rank that only generates or scores has no steps of its own. */
static int64_t count_steps(const st_outcome *outcome)
{
    int64_t fewest = INT64_MAX;
    int64_t most = 0;
    bool has_idle = outcome->ranks.count == 0;
    for (const st_rank_outcome *rank = outcome->ranks.items;
         rank < outcome->ranks.items + outcome->ranks.count; rank++) {
        has_idle |= rank->steps == 0;
        fewest = rank->steps && rank->steps < fewest ? rank->steps : fewest;
        most = rank->steps > most ? rank->steps : most;
    }
    return has_idle && most <= 1 ? 0 : fewest;
}

/* Ranks are judged against each other, and a hang by the watchdog's files, so those need everything. */
static bool may_hide_symptom(const st_outcome *outcome, const st_trace *trace)
{
    bool hides =
        trace->damage.count && (trace->world_size > 1 || !outcome->first || trace->stall.entries.count);
    int64_t anomaly = outcome->first ? st_first_anomaly(outcome->first) : INT64_MAX;
    for (size_t i = 0; i < trace->damage.count; i++) {
        const st_damage *each = &trace->damage.items[i];
        hides |= each->hides_steps && (each->last == INT64_MAX || each->last + 1 == anomaly);
    }
    return hides;
}

bool st_outcome_read(st_outcome *outcome, st_trace *trace, st_error *error)
{
    *outcome = (st_outcome){0};
    if (!st_trace_bear_missing(trace, error))
        return false;
    st_standstill *standstill = outcome->standstill = st_allocate(1, sizeof *standstill);
    standstill->traffic.until = st_interrupted_at(trace);
    st_traffic_begin(&standstill->traffic, trace);
    st_need(ST_RESERVE(outcome->ranks, trace->ranks.count));
    for (size_t i = 0; i < trace->ranks.count; i++) {
        st_rank_outcome *rank = &outcome->ranks.items[outcome->ranks.count++];
        if (!scan_rank(rank, &standstill->traffic, trace, &trace->ranks.items[i], error))
            return false;
        if (!outcome->first || comes_before(rank, outcome->first))
            outcome->first = rank;
    }
    outcome->steps = count_steps(outcome);
    judge(outcome, trace);
    outcome->is_partial = may_hide_symptom(outcome, trace);
    if (outcome->is_partial) {
        st_symptom_free(&outcome->symptom);
        outcome->symptom = (st_symptom){0};
        st_trace_describe(trace, &outcome->notes);
        return true;
    }
    if (outcome->ranks.count + trace->missing.count > 1 && outcome->first &&
        !st_standstill_find(standstill, trace, outcome, error))
        return false;
    judge_standstill(outcome);
    if (outcome->symptom.kind && outcome->first)
        qualify_step(&outcome->symptom, outcome->first, trace);
    if (standstill->waits && (standstill->kind || standstill->is_hang))
        st_describe_waits(standstill, outcome, &outcome->waits);
    add_notes(outcome, trace);
    for (size_t i = 0; outcome->symptom.kind && outcome->status != ST_FINISHED && i < trace->ranks.count; i++)
        if (!add_unfinished_launches(outcome, trace, &trace->ranks.items[i], error))
            return false;
    return true;
}

void st_outcome_free(st_outcome *outcome)
{
    for (size_t i = 0; i < outcome->ranks.count; i++) {
        st_rank_outcome *rank = &outcome->ranks.items[i];
        st_symptom_free(&rank->failure);
        st_symptom_free(&rank->ignored);
        st_source_free(&rank->last_seen);
        st_stacks_free(&rank->stacks);
        free(rank->gap);
        free(rank->bad_tensor);
    }
    if (outcome->standstill)
        st_standstill_free(outcome->standstill);
    free(outcome->standstill);
    st_strings_free(&outcome->waits);
    free(outcome->ranks.items);
    st_symptom_free(&outcome->symptom);
    st_strings_free(&outcome->notes);
}
