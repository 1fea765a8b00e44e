#include "bisect/experiments.h"

#include "base/text.h"
#include "bisect/fresh.h"
#include "bisect/race.h"
#include "bisect/stopped.h"
#include "bisect/unseen.h"
#include "replay/ending.h"

#include <inttypes.h>
#include <stdlib.h>

/* More than this is first checked only where it is read, and then the one buffer that changed at every line.
 */
static const uint64_t most_watched_closely = 1 << 20;

/* Of a replay that goes further back. */
static const int64_t most_events = 2000000;
static const int64_t most_steps = 64;

typedef struct {
    const st_window *window;
    st_verdict *verdict;
    st_error *error;
    int64_t first; /* the step from which the next replay is hashed */
    st_finding finding;
    bool found;
} bench;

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
            if (entry->flags & STEPTRACE_UNWRITTEN && (value->summary.nans || value->summary.peak > 0))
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

static bool locate_change(bench *self, const st_flow *flow, const st_log *watches, st_unseen unseen)
{
    st_log one = {0};
    st_log_copy_entry(&one, watches, unseen.from);
    st_log_copy_entry(&one, watches, unseen.from + 1);
    st_replay close;
    bool ran = rerun(self, &close, (st_request){.watches = &one, .closely = true},
                     "with that memory checked at every line");
    const st_entry *change = ran ? st_unseen_worst(&close.log) : NULL;
    if ((self->found = change != NULL))
        self->finding =
            st_describe_unseen(flow, &one, &close.log, (st_unseen){change, one.entries.items, true});
    st_replay_free(&close);
    st_log_free(&one);
    return ran;
}

/* Sets `is_unsure`, and finds nothing, if the memory changed between two steps and only one such stretch was
 * replayed: it may do so in all of them. */
static bool try_watches(bench *self, const st_flow *flow, const bool *slice, bool *is_unsure)
{
    st_log watches = {0};
    st_replay watched = {0};
    bool closely = st_unseen_suspects(flow, slice, &watches) <= most_watched_closely;
    bool ran = !watches.entries.count ||
               rerun(self, &watched, (st_request){.watches = &watches, .closely = closely},
                     "to see whether anything but operators and kernels writes their inputs");
    st_unseen unseen = ran ? st_unseen_judge(flow, slice, &watches, &watched.log) : (st_unseen){0};
    *is_unsure = unseen.is_cause && unseen.from->step < unseen.from[1].step && self->first > 0 &&
                 self->first == self->window->request.first;
    if (unseen.is_cause && !*is_unsure && !closely)
        ran = locate_change(self, flow, &watches, unseen);
    else if ((self->found = unseen.is_cause && !*is_unsure))
        self->finding = st_describe_unseen(flow, &watches, &watched.log, unseen);
    else if (unseen.change && !*is_unsure)
        st_verdict_note(self->verdict,
                        st_format("Not observed: the NumPy or native code that, as a matter of routine, "
                                  "writes what %s:%d reads.",
                                  st_log_text(&watches, unseen.from[1].file), unseen.from[1].line));
    st_replay_free(&watched);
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
    const st_entry *same = ran ? st_find_same_entry(&longer.log, root) : NULL;
    if (same) {
        st_flow flow;
        st_flow_init(&flow, &longer.log);
        bool *slice = st_flow_slice(&flow, same);
        ran = try_watches(self, &flow, slice, &(bool){false});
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
    bool is_unsure = false;
    if (self->found || !try_watches(self, flow, slice, &is_unsure) || self->found)
        return self->found;
    int64_t since = is_unsure ? self->first - 1 : history ? st_unseen_dormant_since(flow, history, root) : -1;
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
    bench self = {window, verdict, error, window->request.first, .found = false};
    *found = false;
    if (window->replay.comparison.broken && window->replay.comparison.step < window->request.last)
        return true; /* it was another step altogether that ran */
    st_flow flow;
    st_flow_init(&flow, &window->replay.log);
    try_error(&self, &flow, NULL);
    st_flow_free(&flow);
    return conclude(&self, 0, try_race(&self) && try_fills(&self), found);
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
    bench self = {window, verdict, error, window->request.first, .found = false};
    bool *slice = st_flow_slice(flow, root);
    try_error(&self, flow, slice);
    bool ran = try_unseen(&self, flow, history, root, slice) &&
               (!reads_fresh_memory(flow, slice) || try_fills(&self));
    free(slice);
    return conclude(&self, position, ran, found);
}
