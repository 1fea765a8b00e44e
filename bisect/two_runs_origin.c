#include "base/value.h"
#include "bisect/align.h"
#include "bisect/blame.h"
#include "bisect/experiments.h"
#include "bisect/stopped.h"
#include "bisect/suspects.h"
#include "bisect/two_runs.h"
#include "bisect/unwritten.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_MOVES = 4,
    MOST_HOPS = 100000
};

void st_two_runs_forget(st_two_runs *self)
{
    for (size_t i = 0; self->divergences && i < self->windows[ST_BAD].trace->ranks.count; i++)
        st_divergence_free(&self->divergences[i]);
    free(self->divergences);
    self->divergences = self->divergence = NULL;
    st_exchanges_free(&self->exchanges);
}

static void focus(st_two_runs *self, size_t rank)
{
    self->rank = rank;
    for (int side = 0; side < ST_SIDES; side++)
        st_window_focus(&self->windows[side], self->windows[side].trace->ranks.items[rank].number,
                        self->verdict);
    self->divergence = self->divergences ? &self->divergences[rank] : NULL;
    if (self->divergence && !self->divergence->sides[ST_BAD].twins)
        st_divergence_init(self->divergence, &self->windows[ST_GOOD].replay.ranks.items[rank].log,
                           &self->windows[ST_BAD].replay.ranks.items[rank].log);
    if (self->divergence)
        self->divergence->unwritten = &self->windows[ST_BAD].trace->unwritten;
}

void st_two_runs_focus(st_two_runs *self, int64_t rank_number)
{
    const st_trace *bad = self->windows[ST_BAD].trace;
    focus(self, (size_t)(st_trace_rank(bad, rank_number) - bad->ranks.items));
}

static void compare_windows(st_two_runs *self)
{
    self->divergences = st_allocate(self->windows[ST_BAD].trace->ranks.count, sizeof *self->divergences);
    st_exchanges_init(&self->exchanges, &self->windows[ST_BAD].replay);
    focus(self, self->rank);
}

bool st_two_runs_show(st_two_runs *self, int64_t step, st_error *error)
{
    st_two_runs_forget(self);
    for (int side = 0; side < ST_SIDES; side++)
        if (!st_window_show(&self->windows[side], step, 1, self->verdict, error))
            return false;
    compare_windows(self);
    return true;
}

static const st_entry *in_bad_run(const st_two_runs *self, st_origin origin)
{
    if (origin.side == ST_BAD)
        return origin.entry;
    ST_GIVEN(self->divergence);
    const st_side *good = &self->divergence->sides[ST_GOOD];
    size_t twin = good->twins[st_log_index(good->flow.log, origin.entry)];
    return twin == ST_NONE ? NULL : &self->divergence->sides[ST_BAD].flow.log->entries.items[twin];
}

/* Where what was received differs, goes to the rank whose part of it differed first. */
static bool go_to_sender(st_two_runs *self, st_origin *origin, const st_entry **point)
{
    const st_entry *receiver = origin->kind == ST_ORIGIN_COMPUTED ? in_bad_run(self, *origin) : NULL;
    st_sendings sendings =
        receiver ? st_exchanges_senders(&self->exchanges, self->rank, receiver) : (st_sendings){0};
    size_t rank = self->rank;
    int64_t earliest = INT64_MAX;
    for (const st_sending *sent = sendings.items; sent < sendings.items + sendings.count; sent++) {
        focus(self, sent->rank);
        st_origin theirs = st_divergence_trace(self->divergence, sent->event, 0, NULL);
        const st_entry *event = theirs.kind ? in_bad_run(self, theirs) : NULL;
        if (theirs.kind && (event ? event : sent->event)->time < earliest) {
            earliest = (event ? event : sent->event)->time;
            rank = sent->rank;
            *origin = theirs;
            *point = sent->event;
        }
    }
    free(sendings.items);
    focus(self, rank);
    return earliest < INT64_MAX;
}

st_origin st_two_runs_trace_back(st_two_runs *self, const st_entry **point, uint16_t role, const char *name)
{
    st_origin origin = st_divergence_trace(self->divergence, *point, role, name);
    for (size_t moves = 0; moves < MOST_HOPS && go_to_sender(self, &origin, point); moves++)
        continue;
    return origin;
}

const st_entry *st_two_runs_point(const st_two_runs *self, st_place place)
{
    return st_find_point(&self->windows[ST_BAD].replay.log, place.step, place.ordinal);
}

bool st_blame_from_logs(st_verdict *verdict, const st_difference *difference, const st_window *windows)
{
    st_two_runs self = {verdict, difference, .windows = {windows[ST_GOOD], windows[ST_BAD]}};
    st_two_runs_focus(&self, difference->rank);
    compare_windows(&self);
    const st_entry *seen_at = st_two_runs_point(&self, difference->first.place);
    st_origin origin = seen_at ? st_two_runs_trace_back(&self, &seen_at, 0, NULL) : (st_origin){0};
    ST_GIVEN(self.divergence);
    bool accuses =
        origin.kind && !st_value_is_anonymous(self.divergence->sides[origin.side].flow.log, origin.value);
    if (accuses)
        st_verdict_insert(verdict, 0, st_describe_origin(self.divergence, origin, seen_at));
    st_two_runs_forget(&self);
    return accuses;
}

static bool is_before(st_origin a, st_origin b)
{
    return a.entry->step < b.entry->step || a.position <= b.position;
}

/* Goes to where a suspect parted. `origin` becomes its origin if that is no later than the one it had. */
static bool pursue(st_two_runs *self, st_suspect who, st_origin *origin, const st_entry **point,
                   st_error *error)
{
    st_place parted;
    int64_t shown = self->windows[ST_BAD].request.last;
    if (!st_find_parting(&parted, self->windows[ST_GOOD].trace, self->windows[ST_BAD].trace,
                         self->verdict->examined, who.role, who.name, shown, error))
        return false;
    bool moves = parted.step >= 0 && parted.step < shown;
    st_origin before = *origin;
    *origin = (st_origin){0};
    if (parted.step < 0 || (moves && !st_two_runs_show(self, parted.step, error)))
        return parted.step < 0;
    const st_replay *replays[] = {&self->windows[ST_GOOD].replay, &self->windows[ST_BAD].replay};
    *point = st_two_runs_point(self, parted);
    if (!*point || replays[ST_GOOD]->fidelity != ST_EXACT || replays[ST_BAD]->fidelity != ST_EXACT)
        return true;
    if ((*point)->kind == STEPTRACE_ORIGIN) /* what matters is whether it was seeded afterwards */
        *point = st_find_entry(&replays[ST_BAD]->log, 0, STEPTRACE_CALL);
    size_t rank = self->rank;
    st_origin found = *point ? st_two_runs_trace_back(self, point, who.role, who.name) : (st_origin){0};
    bool adds_nothing =
        found.kind == ST_ORIGIN_OUTSIDE && (before.kind == ST_ORIGIN_OUTSIDE) && who.role != STEPTRACE_RNG;
    if (found.kind && !adds_nothing && (moves || rank != self->rank || is_before(found, before)))
        *origin = found;
    return true;
}

static bool repeats(const st_verdict *verdict, const st_finding *finding)
{
    const st_finding *first = verdict->findings.items;
    return verdict->findings.count && first->step == finding->step &&
           strcmp(first->summary, finding->summary) == 0;
}

/* State that no replayed event wrote, and that is not what it was when the replay first saw it. */
static bool has_changed_unseen(const st_two_runs *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[origin.side].flow;
    const st_value *first = origin.kind == ST_ORIGIN_OUTSIDE ? st_flow_name(flow, origin.value, false) : NULL;
    return first && st_role_is_state_tensor(first->role) &&
           !st_digest_equal(first->summary.digest, origin.value->summary.digest);
}

static bool holds_failed_call(const st_two_runs *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[ST_BAD].flow;
    const st_entry *call = st_find_ignored_error(flow, NULL);
    return call && st_outermost_event(flow->log, call) == in_bad_run(self, origin);
}

static bool reads_unwritten(const st_two_runs *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[origin.side].flow;
    ST_EACH_VALUE (read, flow->log, origin.entry)
        if (origin.side == ST_BAD && read->role == STEPTRACE_READ && st_unfilled_allocation(flow, read))
            return true;
    return false;
}

bool st_two_runs_look_for_bug(st_two_runs *self, st_origin origin, const st_entry *point, bool *found,
                              st_error *error)
{
    *found = false;
    if (origin.kind != ST_ORIGIN_UNSEEN && origin.kind != ST_ORIGIN_OPERAND &&
        !has_changed_unseen(self, origin) && !holds_failed_call(self, origin) &&
        !reads_unwritten(self, origin) && !(origin.entry->flags & (STEPTRACE_FAILED | STEPTRACE_UNWRITTEN)))
        return true;
    return st_look_behind(&self->windows[ST_BAD], &self->divergence->sides[ST_BAD].flow, NULL, point,
                          self->verdict, 0, found, error);
}

bool st_two_runs_report(st_two_runs *self, st_origin origin, const st_entry *point, st_error *error)
{
    for (int moves = 0; origin.kind && moves < MOST_MOVES; moves++) {
        bool found = false;
        if (moves && (!st_two_runs_look_for_bug(self, origin, point, &found, error) || found))
            return found;
        st_finding finding = st_describe_origin(self->divergence, origin, &self->seen_at);
        if (repeats(self->verdict, &finding)) {
            st_finding_free(&finding);
            break;
        }
        /* Arithmetic that only makes a batch differ, as in preparing a dataset, is part of the input. */
        if (moves && strcmp(self->verdict->findings.items[0].kind, "input") == 0 &&
            strcmp(finding.kind, "compute") == 0)
            finding.kind = "input";
        st_verdict_insert(self->verdict, 0, finding);
        st_suspect who = st_find_suspect(self->divergence, origin, point);
        bool ran = !who.name || pursue(self, who, &origin, &point, error);
        free(who.name);
        if (!ran || !who.name)
            return ran;
    }
    return true;
}
