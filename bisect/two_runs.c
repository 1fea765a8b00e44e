/* Finds where two runs part, and why. */
#include "bisect/two_runs.h"

#include "base/value.h"
#include "bisect/diff.h"
#include "bisect/experiments.h"
#include "bisect/rounding_search.h"
#include "bisect/unwritten.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <string.h>

static void give_up(st_two_runs *self, char *reason)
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
static bool explain_unfaithful(st_two_runs *self, bool *found, st_error *error)
{
    *found = false;
    for (int side = ST_SIDES; !*found && side-- > 0;) {
        if (self->windows[side].replay.fidelity != ST_DIVERGED)
            continue;
        st_two_runs_focus(self, self->windows[side].replay.differing_rank);
        if (!st_explain_unfaithful(&self->windows[side], self->verdict, found, error))
            return false;
    }
    return true;
}

/* True if the replays' fidelity settles the verdict. */
static bool settle(st_two_runs *self)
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

static bool explain(st_two_runs *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_place place = self->difference->first.place;
    st_two_runs_focus(self, self->difference->rank);
    if (!st_two_runs_show(self, place.step, error))
        return false;
    verdict->conclusion = ST_FOUND;
    bool found;
    if (!explain_unfaithful(self, &found, error))
        return false;
    if (found || settle(self))
        return true;
    const st_entry *point = st_two_runs_point(self, place);
    st_origin origin = point ? st_two_runs_trace_back(self, &point, 0, NULL) : (st_origin){0};
    if (!origin.kind) {
        verdict->reproduction = ST_NOT_REPRODUCED;
        give_up(self, st_format("the difference at step %" PRId64
                                " was not reproduced while operators were observed",
                                place.step));
        return true;
    }
    self->seen_at = *point;
    if (!st_two_runs_look_for_bug(self, origin, point, &found, error) || found)
        return found;
    self->is_computed = origin.kind == ST_ORIGIN_COMPUTED;
    if (st_value_is_anonymous(self->divergence->sides[origin.side].flow.log, origin.value))
        st_verdict_give_up(verdict,
                           st_format("what differs is a whole allocation, which others may be writing too"));
    return st_two_runs_report(self, origin, point, error);
}

/* Data, settings and draws are followed bit for bit even where everything around them is noisy. */
static bool explain_cause(st_two_runs *self, const st_host_cause *cause, st_error *error)
{
    st_two_runs_focus(self, cause->rank);
    if (!st_two_runs_show(self, cause->place.step, error))
        return false;
    const st_entry *point = st_two_runs_point(self, cause->place);
    st_origin origin =
        point ? st_two_runs_trace_back(self, &point, cause->role, cause->name) : (st_origin){0};
    if (origin.kind && origin.kind != ST_ORIGIN_COMPUTED) {
        self->verdict->conclusion = ST_FOUND;
        self->seen_at = *point;
        return st_two_runs_report(self, origin, point, error);
    }
    st_verdict_give_up(self->verdict, st_format("no operator is wrong before step %" PRId64
                                                ", where %s %s differs, and rounding "
                                                "may have caused that",
                                                cause->place.step, st_role_name(cause->role), cause->name));
    return true;
}

/* For runs that are expected to differ in their bits. Sets `decides` unless there was nothing to measure.
 * With `only_errors`, the verdict that is already there stands unless one is found. */
static bool look_through_noise(st_two_runs *self, bool only_errors, bool *decides, st_error *error)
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
static bool explain_parting(st_two_runs *self, st_error *error)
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
static bool look_behind_failure(st_two_runs *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    int64_t step = verdict->symptom.step;
    st_trace *good = self->windows[ST_GOOD].trace;
    st_log records = {0};
    st_two_runs_focus(self, verdict->symptom.rank);
    bool done = st_read_steps(good, &good->ranks.items[self->rank], step, step, &records, error);
    bool is_comparable = st_find_entry(&records, step, STEPTRACE_UPDATE) != NULL;
    st_log_free(&records);
    if (!done || !is_comparable || !(done = st_two_runs_show(self, step, error)))
        return done;
    const st_entry *failure = st_find_entry(&self->windows[ST_BAD].replay.log, step, STEPTRACE_FAILURE);
    if (!failure || verdict->fidelity != ST_EXACT)
        return true;
    st_origin origin = st_two_runs_trace_back(self, &failure, 0, NULL);
    if (origin.kind == ST_ORIGIN_COMPUTED)
        st_verdict_insert(verdict, 0, st_describe_origin(self->divergence, origin, failure));
    return true;
}

/* Compares the runs again if they part at the start, where any two may. */
static bool pass_over_unwritten(st_two_runs *self, st_difference *difference, bool *bad_failed,
                                st_error *error)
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
    st_two_runs self = {verdict, &difference,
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
    st_two_runs_forget(&self);
    st_replay_free(&self.windows[ST_GOOD].replay);
    st_replay_free(&self.windows[ST_BAD].replay);
    st_difference_free(&difference);
    return done;
}
