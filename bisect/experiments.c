#include "bisect/experiments.h"

#include "base/text.h"
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/fresh.h"
#include "bisect/race.h"
#include "bisect/stopped.h"
#include "bisect/unseen.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bytes. More than this is checked only where it is read, and not at every line. */
static const uint64_t most_watched_closely = 1 << 20;

/* Of a replay that goes further back. */
static const int64_t most_events = 2000000;
static const int64_t most_steps = 64;

typedef struct {
    const st_window *window;
    const st_flow *flow; /* of its replay */
    st_verdict *verdict;
    st_error *error;
    int64_t first; /* the step from which the next replay is hashed */
    st_finding finding;
    bool found;
} bench;

/* What the first replay computed as recorded, or took from fresh memory, does not come from outside. */
static bool keeps_own(const void *context, const st_entry *recorded, uint16_t role, const char *name)
{
    const st_flow *flow = context;
    const st_entry *point = st_find_point(flow->log, recorded->step, recorded->ordinal);
    const st_value *value = st_value_find(flow->log, point, role, name);
    if (value)
        ST_EACH_WRITE (write, flow, value)
            if (st_flow_owner(flow, write)->flags & STEPTRACE_UNWRITTEN &&
                st_flow_owner(flow, write)->kind == STEPTRACE_OPERATOR)
                return true;
    return value && st_flow_next_write(flow, value, NULL) &&
           st_find_entry(flow->log, point->step, STEPTRACE_OPERATOR) &&
           !st_value_find(flow->log, point, STEPTRACE_RESYNCED, name);
}

static bool rerun(bench *self, st_replay *replay, st_request changes, const char *purpose)
{
    st_request request = self->window->request;
    request.once = true;
    request.first = self->first;
    request.options.no_jump = !self->window->replay.jumped;
    request.options.on_stream = changes.options.on_stream;
    request.fill = changes.fill;
    request.watches = changes.watches;
    request.closely = changes.closely;
    request.undo = changes.undo;
    request.keeps_own = changes.undo || changes.fill ? keeps_own : NULL;
    request.context = self->flow;
    st_say("replaying %s", purpose);
    self->verdict->trials++;
    return st_replay_run(replay, self->window->trace, &request, self->error);
}

static void try_error(bench *self, const st_flow *flow, const bool *slice)
{
    const st_entry *call = st_find_ignored_error(flow, slice);
    if ((self->found = call != NULL))
        self->finding = st_describe_library_error(flow->log, call);
}

static bool try_race(bench *self)
{
    const st_log *log = &self->window->replay.log;
    if (self->found || !st_has_several_streams(log))
        return true;
    st_replay other;
    bool ran =
        rerun(self, &other, (st_request){.options.on_stream = true}, "without waiting for each launch");
    self->found = ran && st_find_race(log, &other.log, &self->finding);
    if (self->found && (other.symptom == ST_REPRODUCED || other.fidelity == ST_EXACT))
        self->verdict->reproduction = ST_REPRODUCED;
    if (self->found && other.fidelity == ST_EXACT)
        ST_ADD(self->finding.details,
               st_format("a replay without those waits matched the recording bit for bit"));
    st_replay_free(&other);
    return ran;
}

/* PyTorch's fresh memory is zeros in a replay, or NaNs in deterministic mode. A native trainer's is
 * leftovers. */
static st_fill usual_fill(const st_log *log)
{
    st_fill fill = ST_FILL_ZEROS;
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry) {
            if (entry->flags & STEPTRACE_UNWRITTEN && entry->kind != STEPTRACE_OPERATOR)
                return ST_FILL_AS_USUAL;
            bool is_all_fresh = entry->value_count == 1; /* a resized tensor keeps its head */
            if (entry->flags & STEPTRACE_UNWRITTEN &&
                (value->summary.nans || (is_all_fresh && value->summary.peak > 0)))
                fill = ST_FILL_ONES;
        }
    return fill;
}

static bool try_fills(bench *self)
{
    const st_replay *usual = &self->window->replay;
    if (self->found || !st_find_flagged_event(&usual->log, STEPTRACE_UNWRITTEN))
        return true;
    st_fill fill = usual_fill(&usual->log);
    st_replay zeros = {0};
    st_replay ones = {0};
    bool ran = (fill == ST_FILL_ZEROS ||
                rerun(self, &zeros, (st_request){.fill = ST_FILL_ZEROS}, "with zeros in fresh memory")) &&
               (fill == ST_FILL_ONES ||
                rerun(self, &ones, (st_request){.fill = ST_FILL_ONES}, "with NaNs in fresh memory"));
    self->found = ran && st_find_uninitialised_read(fill == ST_FILL_ONES ? &usual->log : &ones.log,
                                                    fill == ST_FILL_ZEROS ? &usual->log : &zeros.log,
                                                    usual->spread == 0 && !usual->varying, &self->finding);
    st_replay_free(&zeros);
    st_replay_free(&ones);
    return ran;
}

/* A change is accused only if the trouble goes away without it. */
static bool undo_changes(bench *self, const st_flow *flow, const st_entry *root, const st_log *candidates)
{
    st_replay undone;
    bool ran = rerun(self, &undone, (st_request){.watches = candidates, .closely = true, .undo = true},
                     "with such a write found at its line and undone");
    const st_entry *change = ran ? st_unseen_worst(candidates, &undone.log) : NULL;
    if ((self->found = change && st_unseen_was_needed(flow->log, root, &undone.log)))
        self->finding = st_describe_unseen(flow, candidates, &undone.log, change);
    else if (change)
        st_verdict_note(self->verdict,
                        st_format("In step %" PRId64
                                  ", %s:%d writes memory without an operator. Undoing that did not help.",
                                  change->step, st_log_text(&undone.log, change->file), change->line));
    st_replay_free(&undone);
    return ran;
}

static bool try_watches(bench *self, const st_flow *flow, const st_entry *root, const bool *slice)
{
    st_log watches = {0};
    st_log candidates = {0};
    st_replay watched = {0};
    bool closely = st_unseen_suspects(flow, slice, &watches) <= most_watched_closely;
    bool ran = !watches.entries.count ||
               rerun(self, &watched, (st_request){.watches = &watches, .closely = closely},
                     "to see whether anything but operators and kernels writes their inputs");
    const st_entry *reader = st_unseen_candidates(flow, slice, &watches, &watched.log, &candidates);
    if (ran && candidates.entries.count)
        ran = undo_changes(self, flow, root, &candidates);
    else if (reader)
        st_verdict_note(self->verdict,
                        st_format("Not observed: the NumPy or native code that supplies what %s:%d reads.",
                                  st_log_text(&watches, reader->file), reader->line));
    st_replay_free(&watched);
    st_log_free(&candidates);
    st_log_free(&watches);
    return ran;
}

static bool watch_from(bench *self, int64_t first, const st_entry *root)
{
    const st_window *window = self->window;
    int64_t steps = window->request.last - first + 1;
    if (steps > most_steps || (steps > 3 && steps * window->replay.events / 2 > most_events)) {
        st_verdict_note(self->verdict,
                        st_format("A buffer that leads there last changed in about step %" PRId64
                                  ", which was not examined.",
                                  first + 1));
        return true;
    }
    st_replay longer;
    self->first = first;
    bool ran = rerun(self, &longer, (st_request){0}, "from an earlier step");
    /* One that did not jump runs the data loader's operators too, and so numbers its events otherwise. */
    const st_entry *same = !ran ? NULL
                           : st_entry_is_event(root)
                               ? st_aligned_event(&longer.log, &window->replay.log, root)
                               : st_find_same_entry(&longer.log, root);
    if (same) {
        st_flow flow;
        st_flow_init(&flow, &longer.log);
        bool *slice = st_flow_slice(&flow, same);
        ran = try_watches(self, &flow, same, slice);
        free(slice);
        st_flow_free(&flow);
    }
    self->first = window->request.first;
    st_replay_free(&longer);
    return ran;
}

static bool try_unseen(bench *self, const st_flow *flow, const st_history *history, const st_entry *root,
                       const bool *slice)
{
    if (self->found || !try_watches(self, flow, root, slice) || self->found)
        return self->found;
    int64_t since = history ? st_unseen_dormant_since(flow, history, root) : -1;
    return since < 0 || since >= self->first || watch_from(self, since, root);
}

static bool conclude(bench *self, size_t position, bool ran, bool *found)
{
    if ((*found = self->found))
        st_verdict_insert(self->verdict, position, self->finding);
    return ran;
}

bool st_explain_unfaithful(const st_window *window, st_verdict *verdict, bool *found, st_error *error)
{
    *found = false;
    if (window->replay.comparison.broken && window->replay.comparison.step < window->request.last)
        return true; /* it was another step altogether that ran */
    st_flow flow;
    st_flow_init(&flow, &window->replay.log);
    bench self = {window, &flow, verdict, error, window->request.first, .found = false};
    try_error(&self, &flow, NULL);
    bool ran = try_race(&self) && try_fills(&self);
    st_flow_free(&flow);
    return conclude(&self, 0, ran, found);
}

static bool reads_fresh_memory(const st_flow *flow, const bool *slice)
{
    ST_EACH_ENTRY (entry, flow->log)
        if (slice[st_log_index(flow->log, entry)] && entry->flags & STEPTRACE_UNWRITTEN)
            return true;
    return false;
}

bool st_look_behind(const st_window *window, const st_flow *flow, const st_history *history,
                    const st_entry *root, st_verdict *verdict, size_t position, bool *found, st_error *error)
{
    bench self = {window, flow, verdict, error, window->request.first, .found = false};
    bool *slice = st_flow_slice(flow, root);
    try_error(&self, flow, slice);
    bool ran = try_unseen(&self, flow, history, root, slice) &&
               (!reads_fresh_memory(flow, slice) || try_fills(&self));
    free(slice);
    return conclude(&self, position, ran, found);
}
