/* Making a pack: choosing the step, taping a replay of it, and writing what may leave the machine. */
#include "base/text.h"
#include "base/value.h"
#include "bisect/blame.h"
#include "bisect/numbering.h"
#include "bisect/search.h"
#include "pack/pack.h"
#include "replay/alone.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    st_trace *trace;
    const st_pack_order *order;
    st_saved saved;
    st_request request;
    st_replay replay;
} packer;

static bool find_verdict(packer *self, st_error *error)
{
    st_saved *saved = &self->saved;
    if (!st_verdict_load(saved, self->trace, error))
        return false;
    if (saved->exists && !saved->is_early)
        return true;
    st_outcome outcome;
    bool done = st_outcome_read(&outcome, self->trace, error);
    if (done && outcome.symptom.kind) {
        st_say("%s has no verdict yet, so it is bisected first", self->trace->store.shown);
        st_verdict_free(&saved->verdict);
        saved->verdict = (st_verdict){0};
        saved->exists = st_bisect_one(&saved->verdict, self->trace, &self->order->options, error);
        if (saved->exists)
            st_verdict_save(&saved->verdict, self->trace, NULL);
        else if (self->order->step >= 0) /* one rank may be able to run here where all cannot */
            st_say("the pack will have no verdict: %s", error->text);
        else
            done = false;
    }
    st_outcome_free(&outcome);
    return done;
}

static bool choose_step(packer *self, st_error *error)
{
    const st_verdict *verdict = &self->saved.verdict;
    const st_symptom *symptom = verdict->symptom.kind ? &verdict->symptom : NULL;
    int64_t step = self->order->step;
    int64_t rank = self->order->rank;
    const st_finding *finding = st_verdict_finding_in(verdict, step, -1);
    step = step >= 0 ? step : finding ? finding->step : symptom ? symptom->step : -1;
    if (step < 0 || self->trace->ranks.count == 0)
        return st_fail(error, "%s has no failure whose step could be packed. Next: add --step N",
                       self->trace->store.shown);
    if (rank < 0)
        rank = finding && finding->rank >= 0                          ? finding->rank
               : symptom && st_trace_rank(self->trace, symptom->rank) ? symptom->rank
                                                                      : self->trace->ranks.items[0].number;
    self->request = (st_request){self->order->options, .first = step, .last = step, .rank = rank};
    self->request.deadlocks = finding && strcmp(finding->kind, "collective_mismatch") == 0;
    if (finding && strcmp(finding->kind, "uninitialised_read") == 0)
        self->request.fill = ST_FILL_ONES;
    st_error ungathered = {0};
    self->request.alone = self->trace->world_size > 1 && !self->order->options.launcher &&
                          !self->request.deadlocks && st_can_run_alone(self->trace, step, rank, &ungathered);
    if (!self->request.alone)
        st_number_as_saved(&self->request, &self->saved, self->trace);
    return st_check_rank(self->trace, rank, error);
}

static const st_entry *find_failing(const packer *self)
{
    const st_log *log = &self->replay.log;
    const st_verdict *verdict = &self->saved.verdict;
    int64_t step = self->request.last;
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const st_finding *finding = &verdict->findings.items[i];
        const st_entry *event = st_event_of_finding(log, finding);
        if (event && finding->step == step && finding->rank == self->request.rank)
            return event;
    }
    const st_entry *last = st_find_unfinished(log);
    const st_entry *failure = st_find_entry(log, step, STEPTRACE_FAILURE);
    ST_EACH_ENTRY (entry, log)
        if (failure && st_entry_is_work(entry) && entry->flags & STEPTRACE_FAILED &&
            (entry->error == failure->error || entry->flags & STEPTRACE_FAULTED))
            last = entry;
    return last && last->step == step ? st_outermost_event(log, last) : NULL;
}

/* An event of the start-up is left off the tape, and so is what a kernel wrote and no operator read. */
static bool is_left_out(const st_log *log, const st_entry *event)
{
    bool has_effects =
        event->kind == STEPTRACE_KERNEL && !(event->flags & (STEPTRACE_FAILED | STEPTRACE_UNFINISHED));
    ST_EACH_ENTRY (entry, log)
        if (st_tape_event(log, entry) == event->ordinal && strcmp(st_log_text(log, entry->name), "data") == 0)
            return has_effects || strstr(st_log_text(log, entry->detail), "\"why\":\"start-up\"");
    return false;
}

/* The taper knows events by their ordinals, which are their numbers only if none has others inside it. */
static bool list_ordinals(char **list, bool *differ, const packer *self, st_error *error)
{
    const st_log *log = &self->replay.log;
    int64_t step = self->request.last;
    for (const char *at = self->order->keep; at && *(at += strspn(at, ","));) {
        char *rest;
        int64_t number = strtoll(at, &rest, 10);
        const st_entry *event = st_numbered_event(log, step, number);
        if (!event)
            return st_fail(error,
                           "there is no event %" PRId64 " to keep: step %" PRId64 " has %" PRId64
                           ". Next: steptrace replay --list shows them",
                           number, step, st_count_events(log, step));
        char *longer = st_format("%s,%d", *list, event->ordinal);
        free(*list);
        *list = longer;
        *differ |= event->ordinal != number;
        at = rest;
    }
    return true;
}

static bool tape(packer *self, st_error *error)
{
    static const char *const lean[] = {"STEPTRACE_TAPE_LEAN", "1", NULL};
    const char *keep = self->order->keep;
    st_request request = self->request;
    request.variables = keep ? NULL : lean;
    if (!st_tape_record(&self->replay, self->trace, &request, keep, error))
        return false;
    if (keep && strcmp(keep, "all") == 0)
        return true;
    const st_entry *failing = find_failing(self);
    bool is_lacking = failing && is_left_out(&self->replay.log, failing);
    char *ordinals = st_format("%d", is_lacking ? failing->ordinal : -1);
    bool ran = list_ordinals(&ordinals, &is_lacking, self, error);
    if (ran && is_lacking) {
        st_say("replaying once more, to keep all that the failing or chosen events read and write");
        st_replay_free(&self->replay);
        ran = st_tape_record(&self->replay, self->trace, &self->request, ordinals, error);
    }
    free(ordinals);
    return ran;
}

/* A pack's commands take its own numbers, so its verdict has them too. */
static void renumber_findings(packer *self)
{
    const st_log *log = &self->replay.log;
    st_verdict *verdict = &self->saved.verdict;
    for (size_t i = 0; i < verdict->findings.count; i++) {
        st_finding *finding = &verdict->findings.items[i];
        if (finding->step != self->request.last || finding->rank != self->request.rank)
            continue;
        const st_entry *event = st_event_of_finding(log, finding);
        int64_t events = st_count_events(log, finding->step);
        if (event || events != finding->events) {
            finding->event = event ? st_event_number(log, event) : -1;
            finding->events = event ? events : -1;
        }
    }
}

static void add_label(st_log *log, const packer *self)
{
    const st_replay *replay = &self->replay;
    const st_entry *failing = find_failing(self);
    st_log_add_entry(log, (st_entry){.kind = STEPTRACE_LAUNCH,
                                     .step = self->request.last,
                                     .time = st_wall_time(),
                                     .ordinal = -1,
                                     .parent = -1});
    st_log_add_number(log, STEPTRACE_SETTING, "rank", self->request.rank);
    st_log_add_number(log, STEPTRACE_SETTING, "ranks", (int64_t)self->trace->ranks.count);
    st_log_add_number(log, STEPTRACE_SETTING, "event", failing ? failing->ordinal : -1);
    st_log_add_number(log, STEPTRACE_SETTING, "fidelity", replay->fidelity);
    st_log_add_number(log, STEPTRACE_SETTING, "stalled", replay->timed_out);
    if (self->request.fill == ST_FILL_ONES)
        st_log_add_text(log, STEPTRACE_NOTE, "",
                        "Fresh memory holds NaN in this pack, in place of the recording's leftovers.");
    if (replay->fidelity == ST_DIVERGED) {
        char *note = st_format("The replay that made this pack differed from the recording: %s.",
                               replay->comparison.difference);
        st_log_add_text(log, STEPTRACE_NOTE, "", note);
        free(note);
    }
}

/* Points keep their digests, but not the job's variables. */
static void add_point(st_log *log, const st_log *from, const st_entry *point)
{
    st_entry bare = *point;
    bare.value_count = 0;
    st_log_copy_entry(log, from, &bare);
    ST_EACH_VALUE (value, from, point) {
        if (st_value_is_text(from, value))
            continue;
        st_value copy = *value;
        copy.name = st_log_intern(log, st_log_text(from, value->name));
        copy.dtype = st_log_intern(log, st_log_text(from, value->dtype));
        copy.flags &= (uint16_t)~STEPTRACE_STORE;
        st_log_add_value(log, copy, st_value_tensor(from, value).layout);
    }
}

/* A replay that ends in its first step has not said what it runs on. */
static bool add_settings(st_log *log, packer *self, st_error *error)
{
    st_log first = {0};
    const st_log *from = &self->replay.log;
    bool read = true;
    if (!st_find_entry(from, -1, STEPTRACE_SETTINGS)) {
        read =
            st_read_steps(self->trace, st_trace_rank(self->trace, self->request.rank), 0, 0, &first, error);
        from = &first;
    }
    const st_entry *settings = st_find_entry(from, -1, STEPTRACE_SETTINGS);
    if (settings)
        st_log_copy_entry(log, from, settings);
    st_log_free(&first);
    return read;
}

static bool is_copied_whole(const st_entry *entry, int64_t step)
{
    return entry->kind == STEPTRACE_SETTINGS ||
           (entry->step == step && (entry->kind == ST_TAPE_ENTRY || entry->kind == STEPTRACE_FAILURE ||
                                    st_entry_is_event(entry) || st_entry_is_traffic(entry)));
}

/* They may be as large as the rank's state, so they are moved. Only the blobs that are listed get written. */
static void take_bytes(st_log *empty, st_replay *replay, int64_t step)
{
    st_log *from = &replay->log;
    ST_EACH_ENTRY (entry, from)
        ST_EACH_VALUE (value, from, entry) {
            const st_blob *blob = st_log_blob(from, value->summary.digest);
            if (blob && value->flags & STEPTRACE_STORE && is_copied_whole(entry, step))
                st_log_add_blob(empty, *blob);
        }
    st_need(!empty->exhausted);
    empty->bytes = from->bytes;
    from->bytes = (st_log){0}.bytes;
    for (size_t i = 0; i < replay->ranks.count; i++)
        if (replay->ranks.items[i].number == replay->rank)
            replay->ranks.items[i].log = *from;
}

static void add_step(st_log *log, const st_log *from, int64_t step)
{
    ST_EACH_ENTRY (entry, from) {
        if (entry->step == step && st_entry_is_point(entry))
            add_point(log, from, entry);
        else if (is_copied_whole(entry, step) && entry->kind != STEPTRACE_SETTINGS)
            st_log_copy_entry(log, from, entry);
    }
}

static bool write_pack(packer *self, st_error *error)
{
    st_log log = {0};
    take_bytes(&log, &self->replay, self->request.last);
    add_label(&log, self);
    renumber_findings(self);
    if (self->saved.exists)
        st_verdict_to_log(&log, &self->saved.verdict);
    bool written = add_settings(&log, self, error);
    add_step(&log, &self->replay.log, self->request.last);
    written = written &&
              (st_lone_file_write(self->order->path, self->trace->store.run, ST_PACK_NAME, &log, error) ||
               st_fail(error, "%s. Next: choose another path after -o", error->text));
    st_log_free(&log);
    return written;
}

bool st_pack_make(st_trace *trace, const st_pack_order *order, st_error *error)
{
    packer self = {trace, order, .saved = {0}};
    bool made = (order->rank < 0 || st_check_rank(trace, order->rank, error)) && find_verdict(&self, error) &&
                choose_step(&self, error) && tape(&self, error) && write_pack(&self, error);
    st_replay_free(&self.replay);
    st_saved_free(&self.saved);
    return made;
}
