/* Finds where two runs part, and why. */
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/blame.h"
#include "bisect/diff.h"
#include "bisect/divergence.h"
#include "bisect/experiments.h"
#include "bisect/rounding_search.h"
#include "bisect/stopped.h"
#include "bisect/suspects.h"
#include "bisect/unwritten.h"
#include "replay/exchanges.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_MOVES = 4,
    MOST_HOPS = 100000
};

typedef struct {
    st_verdict *verdict;
    const st_difference *difference;
    st_window windows[ST_SIDES];
    st_divergence *divergences; /* by rank, once they are needed */
    st_divergence *divergence;  /* of the rank that is being examined */
    st_exchanges exchanges;     /* of the bad run */
    size_t rank;
    st_entry seen_at; /* the point where the runs were first seen to differ */
    bool is_computed; /* the origin is an event with equal inputs and different outputs */
} search;

static void forget(search *self)
{
    for (size_t i = 0; self->divergences && i < self->windows[ST_BAD].trace->ranks.count; i++)
        st_divergence_free(&self->divergences[i]);
    free(self->divergences);
    self->divergences = self->divergence = NULL;
    st_exchanges_free(&self->exchanges);
}

static void focus(search *self, size_t rank)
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

static void focus_on_number(search *self, int64_t number)
{
    const st_trace *bad = self->windows[ST_BAD].trace;
    focus(self, (size_t)(st_trace_rank(bad, number) - bad->ranks.items));
}

static void compare_windows(search *self)
{
    self->divergences = st_allocate(self->windows[ST_BAD].trace->ranks.count, sizeof *self->divergences);
    st_exchanges_init(&self->exchanges, &self->windows[ST_BAD].replay);
    focus(self, self->rank);
}

static bool show(search *self, int64_t step, st_error *error)
{
    forget(self);
    for (int side = 0; side < ST_SIDES; side++)
        if (!st_window_show(&self->windows[side], step, 1, self->verdict, error))
            return false;
    compare_windows(self);
    return true;
}

static const st_entry *in_bad_run(const search *self, st_origin origin)
{
    if (origin.side == ST_BAD)
        return origin.entry;
    ST_GIVEN(self->divergence);
    const st_side *good = &self->divergence->sides[ST_GOOD];
    size_t twin = good->twins[st_log_index(good->flow.log, origin.entry)];
    return twin == ST_NONE ? NULL : &self->divergence->sides[ST_BAD].flow.log->entries.items[twin];
}

/* Where what was received differs, goes to the rank whose part of it differed first. */
static bool go_to_sender(search *self, st_origin *origin, const st_entry **point)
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

/* Moves to another rank if that is where the origin is, and then `point` to where it left that rank. */
static st_origin trace_back(search *self, const st_entry **point, uint16_t role, const char *name)
{
    st_origin origin = st_divergence_trace(self->divergence, *point, role, name);
    for (size_t moves = 0; moves < MOST_HOPS && go_to_sender(self, &origin, point); moves++)
        continue;
    return origin;
}

static const st_entry *point_at(const search *self, st_place place)
{
    return st_find_point(&self->windows[ST_BAD].replay.log, place.step, place.ordinal);
}

bool st_blame_from_logs(st_verdict *verdict, const st_difference *difference, const st_window *windows)
{
    search self = {verdict, difference, .windows = {windows[ST_GOOD], windows[ST_BAD]}};
    focus_on_number(&self, difference->rank);
    compare_windows(&self);
    const st_entry *seen_at = point_at(&self, difference->first.place);
    st_origin origin = seen_at ? trace_back(&self, &seen_at, 0, NULL) : (st_origin){0};
    ST_GIVEN(self.divergence);
    bool accuses =
        origin.kind && !st_value_is_anonymous(self.divergence->sides[origin.side].flow.log, origin.value);
    if (accuses)
        st_verdict_insert(verdict, 0, st_describe_origin(self.divergence, origin, seen_at));
    forget(&self);
    return accuses;
}

static void give_up(search *self, char *reason)
{
    const st_parting *first = &self->difference->first;
    const char *kind = first->role == STEPTRACE_INPUT       ? "input"
                       : first->point == STEPTRACE_SNAPSHOT ? "state"
                                                            : "compute";
    st_finding finding =
        st_finding_in_step(kind, first->place.step, st_format("%s; no operator is accused", reason));
    finding.tensor = st_format("%s", first->name);
    st_verdict_insert(self->verdict, 0, finding);
    st_verdict_give_up(self->verdict, reason);
}

/* A race or a read of unwritten memory makes a run differ from its own replay, and so from any other run. */
static bool explain_unfaithful(search *self, bool *found, st_error *error)
{
    *found = false;
    for (int side = ST_SIDES; !*found && side-- > 0;) {
        if (self->windows[side].replay.fidelity != ST_DIVERGED)
            continue;
        focus_on_number(self, self->windows[side].replay.differing_rank);
        if (!st_explain_unfaithful(&self->windows[side], self->verdict, found, error))
            return false;
    }
    return true;
}

/* True if the replays' fidelity settles the verdict. */
static bool settle(search *self)
{
    st_verdict *verdict = self->verdict;
    for (int side = ST_SIDES; side-- > 0;) {
        const st_replay *replay = &self->windows[side].replay;
        if (replay->fidelity != ST_DIVERGED)
            continue;
        verdict->reproduction = ST_NOT_REPRODUCED;
        give_up(self,
                st_format("the difference at step %" PRId64 " was not reproduced: in the replay of %s, %s",
                          verdict->symptom.step, self->windows[side].trace->store.shown,
                          replay->comparison.difference));
        return true;
    }
    verdict->reproduction = ST_REPRODUCED;
    const st_replay *varies = &self->windows[self->windows[ST_BAD].replay.varying ? ST_BAD : ST_GOOD].replay;
    if (!varies->varying)
        return false;
    st_verdict_insert(verdict, 0, st_finding_of_varying(varies));
    if (st_within_spread(self->difference->distance, varies->spread))
        st_verdict_note(
            verdict,
            st_format(
                "The runs first differ by about as much as two replays do. A later cause as small as "
                "that is hidden until this operator is made deterministic: try record --deterministic."));
    else
        st_verdict_give_up(
            verdict,
            st_format("the job is not deterministic, and the runs differ by more than that explains"));
    return true;
}

static bool is_before(st_origin a, st_origin b)
{
    return a.entry->step < b.entry->step || a.position <= b.position;
}

/* Goes to where a suspect parted. `origin` becomes its origin if that is no later than the one it had. */
static bool pursue(search *self, st_suspect who, st_origin *origin, const st_entry **point, st_error *error)
{
    st_place parted;
    int64_t shown = self->windows[ST_BAD].request.last;
    if (!st_find_parting(&parted, self->windows[ST_GOOD].trace, self->windows[ST_BAD].trace,
                         self->verdict->examined, who.role, who.name, shown, error))
        return false;
    bool moves = parted.step >= 0 && parted.step < shown;
    st_origin before = *origin;
    *origin = (st_origin){0};
    if (parted.step < 0 || (moves && !show(self, parted.step, error)))
        return parted.step < 0;
    const st_replay *replays[] = {&self->windows[ST_GOOD].replay, &self->windows[ST_BAD].replay};
    *point = point_at(self, parted);
    if (!*point || replays[ST_GOOD]->fidelity != ST_EXACT || replays[ST_BAD]->fidelity != ST_EXACT)
        return true;
    if ((*point)->kind == STEPTRACE_ORIGIN) /* what matters is whether it was seeded afterwards */
        *point = st_find_entry(&replays[ST_BAD]->log, 0, STEPTRACE_CALL);
    size_t rank = self->rank;
    st_origin found = *point ? trace_back(self, point, who.role, who.name) : (st_origin){0};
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
static bool has_changed_unseen(const search *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[origin.side].flow;
    const st_value *first = origin.kind == ST_ORIGIN_OUTSIDE ? st_flow_name(flow, origin.value, false) : NULL;
    return first && st_role_is_state_tensor(first->role) &&
           !st_digest_equal(first->summary.digest, origin.value->summary.digest);
}

static bool holds_failed_call(const search *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[ST_BAD].flow;
    const st_entry *call = st_find_ignored_error(flow, NULL);
    return call && st_outermost_event(flow->log, call) == origin.entry;
}

static bool reads_unwritten(const search *self, st_origin origin)
{
    const st_flow *flow = &self->divergence->sides[origin.side].flow;
    ST_EACH_VALUE (read, flow->log, origin.entry)
        if (origin.side == ST_BAD && read->role == STEPTRACE_READ && st_unfilled_allocation(flow, read))
            return true;
    return false;
}

/* Where the origin is memory that no event accounts for, or a call that failed, the bad run alone may say
 * why. */
static bool look_for_bug(search *self, st_origin origin, const st_entry *point, bool *found, st_error *error)
{
    *found = false;
    if (origin.kind != ST_ORIGIN_UNSEEN && origin.kind != ST_ORIGIN_OPERAND &&
        !has_changed_unseen(self, origin) && !holds_failed_call(self, origin) &&
        !reads_unwritten(self, origin) && !(origin.entry->flags & (STEPTRACE_FAILED | STEPTRACE_UNWRITTEN)))
        return true;
    return st_look_behind(&self->windows[ST_BAD], &self->divergence->sides[ST_BAD].flow, NULL, point,
                          self->verdict, 0, found, error);
}

/* Reports an origin, and then the earlier ones that explain it. */
static bool report_origins(search *self, st_origin origin, const st_entry *point, st_error *error)
{
    for (int moves = 0; origin.kind && moves < MOST_MOVES; moves++) {
        bool found = false;
        if (moves && (!look_for_bug(self, origin, point, &found, error) || found))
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

static bool explain(search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_place place = self->difference->first.place;
    focus_on_number(self, self->difference->rank);
    if (!show(self, place.step, error))
        return false;
    verdict->conclusion = ST_FOUND;
    bool found;
    if (!explain_unfaithful(self, &found, error))
        return false;
    if (found || settle(self))
        return true;
    const st_entry *point = point_at(self, place);
    st_origin origin = point ? trace_back(self, &point, 0, NULL) : (st_origin){0};
    if (!origin.kind) {
        verdict->reproduction = ST_NOT_REPRODUCED;
        give_up(self, st_format("the difference at step %" PRId64
                                " was not reproduced while operators were observed",
                                place.step));
        return true;
    }
    self->seen_at = *point;
    if (!look_for_bug(self, origin, point, &found, error) || found)
        return found;
    self->is_computed = origin.kind == ST_ORIGIN_COMPUTED;
    if (st_value_is_anonymous(self->divergence->sides[origin.side].flow.log, origin.value))
        st_verdict_give_up(verdict,
                           st_format("what differs is a whole allocation, which others may be writing too"));
    return report_origins(self, origin, point, error);
}

/* Data, settings and draws are followed bit for bit even where everything around them is noisy. */
static bool explain_cause(search *self, const st_host_cause *cause, st_error *error)
{
    focus_on_number(self, cause->rank);
    if (!show(self, cause->place.step, error))
        return false;
    const st_entry *point = point_at(self, cause->place);
    st_origin origin = point ? trace_back(self, &point, cause->role, cause->name) : (st_origin){0};
    if (origin.kind && origin.kind != ST_ORIGIN_COMPUTED) {
        self->verdict->conclusion = ST_FOUND;
        self->seen_at = *point;
        return report_origins(self, origin, point, error);
    }
    st_verdict_give_up(self->verdict, st_format("no operator is wrong before step %" PRId64
                                                ", where %s %s differs, and rounding "
                                                "may have caused that",
                                                cause->place.step, st_role_name(cause->role), cause->name));
    return true;
}

/* For runs that are expected to differ in their bits. Sets `decides` unless there was nothing to measure.
 * With `only_errors`, the verdict that is already there stands unless one is found. */
static bool look_through_noise(search *self, bool only_errors, bool *decides, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_trace *traces[ST_SIDES] = {self->windows[ST_GOOD].trace, self->windows[ST_BAD].trace};
    st_course course;
    st_examination seen = {0};
    bool done = st_course_read(&course, traces[ST_GOOD], traces[ST_BAD], error) &&
                st_examine_runs(&seen, verdict, traces, &self->windows[ST_BAD].request.options, &course,
                                self->difference->first.place.step, error);
    bool has_error = seen.rounding.culprit.kind != NULL;
    *decides = has_error || course.cause.name || (seen.rounding.judged && !only_errors);
    if (done && *decides) {
        while (verdict->findings.count)
            st_finding_free(&verdict->findings.items[--verdict->findings.count]);
        if (has_error || !course.cause.name)
            st_examination_conclude(&seen, verdict);
        else
            done = explain_cause(self, &course.cause, error);
        verdict->reproduction = seen.unfaithful ? ST_NOT_REPRODUCED : ST_REPRODUCED;
    } else if (done && seen.rounding.judged) {
        st_verdict_note(verdict, st_format("No operator of %s is further from its fp64 result than rounding "
                                           "explains.",
                                           seen.scope));
    }
    st_examination_free(&seen);
    st_course_free(&course);
    return done;
}

static bool blames_varying(const st_verdict *verdict)
{
    return verdict->findings.count && strcmp(verdict->findings.items[0].kind, "nondeterministic") == 0;
}

/* Runs in other environments that agree for a whole step may well agree for good, so there the exact search
 * goes first, and stands unless rounding could explain what it finds. */
static bool explain_parting(search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_window *windows = self->windows;
    bool is_noisy = windows[ST_BAD].request.options.rounding ||
                    (verdict->differences.count && self->difference->first.place.step == 0);
    windows[ST_GOOD].request.options.rounding = windows[ST_BAD].request.options.rounding = false;
    bool decides = false;
    if (is_noisy)
        return look_through_noise(self, false, &decides, error) && (decides || explain(self, error));
    if (!explain(self, error))
        return false;
    bool is_unsure = verdict->conclusion == ST_INCONCLUSIVE;
    if (verdict->differences.count && (self->is_computed || is_unsure || blames_varying(verdict)))
        return look_through_noise(self, false, &decides, error);
    bool both_vary = windows[ST_GOOD].replay.varying && windows[ST_BAD].replay.varying;
    return !blames_varying(verdict) || !(both_vary || is_unsure) ||
           look_through_noise(self, true, &decides, error);
}

/* Starts the verdict afresh, with a note that it takes over. */
static bool explain_failure_alone(st_verdict *verdict, st_trace *bad, const st_replay_options *options,
                                  char *note, st_error *error)
{
    st_verdict alone = {.differences = verdict->differences};
    verdict->differences = (st_strings){0};
    st_verdict_note(&alone, note);
    st_verdict_free(verdict);
    *verdict = alone;
    return st_bisect_one(verdict, bad, options, error);
}

/* A wrong result may end the job before any record shows it. One run alone cannot tell it from a right one.
 */
static bool look_behind_failure(search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    int64_t step = verdict->symptom.step;
    st_trace *good = self->windows[ST_GOOD].trace;
    st_log records = {0};
    focus_on_number(self, verdict->symptom.rank);
    bool done = st_read_steps(good, &good->ranks.items[self->rank], step, step, &records, error);
    bool is_comparable = st_find_entry(&records, step, STEPTRACE_UPDATE) != NULL;
    st_log_free(&records);
    if (!done || !is_comparable || !(done = show(self, step, error)))
        return done;
    const st_entry *failure = st_find_entry(&self->windows[ST_BAD].replay.log, step, STEPTRACE_FAILURE);
    if (!failure || verdict->fidelity != ST_EXACT)
        return true;
    st_origin origin = trace_back(self, &failure, 0, NULL);
    if (origin.kind == ST_ORIGIN_COMPUTED)
        st_verdict_insert(verdict, 0, st_describe_origin(self->divergence, origin, failure));
    return true;
}

/* Compares the runs again if they part at the start, where any two may. */
static bool pass_over_unwritten(search *self, st_difference *difference, bool *bad_failed, st_error *error)
{
    const st_parting *first = &difference->first;
    if (!difference->count || first->place.step > 0 || first->point != STEPTRACE_SNAPSHOT)
        return true;
    st_verdict *verdict = self->verdict;
    st_window *bad = &self->windows[ST_BAD];
    st_verdict again = {0};
    if (!st_window_show(bad, 0, 0, verdict, error))
        return false;
    const char *name = st_find_unwritten_buffers(&bad->replay, &bad->trace->unwritten);
    if (!name)
        return true;
    st_verdict_note(&again,
                    st_format("Buffers that start with unwritten memory, such as %s, count only where "
                              "they are read.",
                              name));
    again.trials = verdict->trials;
    again.steps_run = verdict->steps_run;
    st_verdict_free(verdict);
    *verdict = again;
    st_difference_free(difference);
    *difference = (st_difference){0};
    return st_diff(verdict, difference, self->windows[ST_GOOD].trace, bad->trace, bad_failed, error);
}

bool st_bisect_two(st_verdict *verdict, st_trace *good, st_trace *bad, const st_replay_options *options,
                   st_error *error)
{
    st_difference difference = {0};
    bool bad_failed;
    st_request request = {.options = *options, .host_events = true};
    search self = {verdict, &difference,
                   .windows = {{.trace = good, .request = request}, {.trace = bad, .request = request}}};
    bool done = st_diff(verdict, &difference, good, bad, &bad_failed, error) &&
                pass_over_unwritten(&self, &difference, &bad_failed, error);
    if (done && !difference.count && bad_failed) {
        done = explain_failure_alone(verdict, bad, options,
                                     st_format("The runs' records agree for as long as both go on."), error);
        if (done && verdict->conclusion == ST_FOUND && good->ranks.count &&
            strcmp(verdict->symptom.kind, "exception") == 0)
            done = look_behind_failure(&self, error);
    } else if (done && difference.count) {
        done = explain_parting(&self, error);
        if (done && bad_failed && verdict->conclusion == ST_CLEAN)
            done = explain_failure_alone(verdict, bad, options,
                                         st_format("Until the failure, %s.", verdict->reason), error);
    }
    if (done && verdict->findings.count)
        st_suggest_replay(verdict, bad, verdict->findings.items[0].step);
    forget(&self);
    st_replay_free(&self.windows[ST_GOOD].replay);
    st_replay_free(&self.windows[ST_BAD].replay);
    st_difference_free(&difference);
    return done;
}
