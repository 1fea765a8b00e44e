#include "bisect/stored.h"

#include "base/steps.h"
#include "bisect/diff.h"
#include "bisect/divergence.h"
#include "bisect/numbering.h"
#include "bisect/search.h"
#include "store/baseline.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    st_verdict *verdict;
    const st_difference *difference;
    int64_t step;
    st_window replayed[ST_SIDES];
    st_window compared[ST_SIDES]; /* that step alone, stored or replayed */
} search;

bool st_has_stored_events(const st_trace *trace, int64_t step)
{
    char *steps = st_trace_setting(trace, "events");
    bool has = steps && st_steps_valid(steps) && st_steps_contain(steps, step);
    free(steps);
    return has;
}

st_finding st_finding_of_parting(const st_difference *difference, const st_trace *bad)
{
    const st_parting *first = &difference->first;
    const char *kind = first->role == STEPTRACE_INPUT       ? "input"
                       : first->point == STEPTRACE_SNAPSHOT ? "state"
                                                            : "compute";
    const char *where = first->role == STEPTRACE_INPUT       ? "the model is given other inputs"
                        : first->point == STEPTRACE_SNAPSHOT ? "the job starts from another state"
                        : first->role == STEPTRACE_LOSS
                            ? "the forward pass gives another loss"
                            : "the state differs after the update, though no loss does";
    st_finding finding =
        st_finding_in_step(kind, first->place.step, st_format("%s; no operator is accused", where));
    /* Any rank's gradients reach the update of all. */
    finding.rank =
        first->point == STEPTRACE_UPDATE && bad->ranks.count > 1 ? ST_UNDECIDED_RANK : difference->rank;
    finding.tensor = st_format("%s", first->name);
    return finding;
}

static bool read_stored(st_window *window, int64_t step, st_error *error)
{
    st_trace *trace = window->trace;
    for (size_t i = 0; i < trace->ranks.count; i++) {
        ST_ADD(window->replay.ranks, (st_rank_replay){.number = trace->ranks.items[i].number});
        if (!st_read_steps(trace, &trace->ranks.items[i], step, step, &window->replay.ranks.items[i].log,
                           error))
            return false;
    }
    return true;
}

/* A replay always has the probe. Launches that the other run could not see would pass for extra work. */
static void copy_replayed(st_window *window, const st_replay *replay, int64_t step, bool with_launches)
{
    for (const st_rank_replay *rank = replay->ranks.items; rank < replay->ranks.items + replay->ranks.count;
         rank++) {
        st_rank_replay own = {.number = rank->number};
        ST_EACH_ENTRY (entry, &rank->log) {
            bool is_launch = entry->kind >= STEPTRACE_KERNEL && entry->stream && st_entry_is_nested(entry);
            if (entry->step == step && (with_launches || !is_launch))
                st_log_copy_entry(&own.log, &rank->log, entry);
        }
        st_need(!own.log.exhausted);
        ST_ADD(window->replay.ranks, own);
    }
}

/* Stored events are best compared with stored ones. The bad run is replayed all the same: that shows whether
 * its step repeats, and names its kernels. Sets `has_events` unless the replay was needed and diverged. */
static bool gather(search *self, int side, bool *has_events, st_error *error)
{
    st_window *window = &self->replayed[side];
    bool is_stored = st_has_stored_events(window->trace, self->step);
    bool replays = !st_trace_is_baseline(window->trace) && (side == ST_BAD || !is_stored);
    if (replays && !st_window_show(window, self->step, 1, self->verdict, error)) {
        if (!is_stored || error->damage)
            return false;
        st_verdict_note(self->verdict, st_format("The step could not be replayed: %s.", error->text));
    }
    *has_events = is_stored || window->replay.fidelity != ST_DIVERGED;
    if (is_stored)
        return read_stored(&self->compared[side], self->step, error);
    copy_replayed(&self->compared[side], &window->replay, self->step,
                  st_trace_figure(&self->replayed[!side].trace->run, "launch_ring", 0));
    return true;
}

static void name_kernel(search *self, st_finding *finding)
{
    st_replay *replay = &self->replayed[ST_BAD].replay;
    st_replay_focus(replay, finding->rank);
    const st_entry *event =
        finding->kernel || replay->fidelity != ST_EXACT ? NULL : st_event_of_finding(&replay->log, finding);
    if (!event || event->line != finding->source.line)
        return;
    st_finding replayed = st_finding_at(finding->kind, &replay->log, event, NULL);
    finding->kernel = replayed.kernel;
    replayed.kernel = NULL;
    st_finding_free(&replayed);
}

static bool explain(search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    bool has_events = true;
    for (int side = 0; side < ST_SIDES && has_events; side++)
        if (!gather(self, side, &has_events, error))
            return false;
    for (int side = ST_SIDES; side-- > 0;) {
        if (self->replayed[side].replay.varying) {
            st_verdict_insert(verdict, 0, st_finding_of_varying(&self->replayed[side].replay));
            st_verdict_give_up(verdict, st_format("the job is not deterministic"));
            return true;
        }
    }
    verdict->reproduction = verdict->fidelity == ST_DIVERGED ? ST_NOT_REPRODUCED : ST_REPRODUCED;
    if (has_events && st_blame_from_logs(verdict, self->difference, self->compared))
        name_kernel(self, verdict->findings.items);
    else
        st_verdict_insert(verdict, 0, st_finding_of_parting(self->difference, self->replayed[ST_BAD].trace));
    return true;
}

static bool search_events(st_verdict *verdict, const st_difference *difference, st_trace *good, st_trace *bad,
                          const st_replay_options *options, st_error *error)
{
    st_request request = {.options = *options};
    search self = {verdict, difference, difference->first.place.step,
                   .replayed = {{.trace = good, .request = request}, {.trace = bad, .request = request}},
                   .compared = {{.trace = good}, {.trace = bad}}};
    bool done = explain(&self, error);
    for (int side = 0; side < ST_SIDES; side++) {
        st_replay_free(&self.replayed[side].replay);
        st_replay_free(&self.compared[side].replay);
    }
    return done;
}

static void offer_rebuild(st_verdict *verdict, const st_trace *baseline, int64_t step)
{
    char *path = st_trace_arguments(baseline);
    char *commit = st_trace_setting(baseline, "commit");
    st_verdict_note(verdict, st_format("%s has no events of step %" PRId64 "%s.", baseline->store.shown, step,
                                       commit ? "; --rebuild gets them from its commit"
                                              : ", and no commit to get them from"));
    verdict->next =
        commit ? st_format("steptrace check %s --rebuild -- CMD", path)
               : st_format("with the old code, steptrace baseline -o DIR --events %" PRId64 " -- CMD", step);
    free(commit);
    free(path);
}

bool st_bisect_stored(st_verdict *verdict, st_trace *good, st_trace *bad, const st_replay_options *options,
                      st_error *error)
{
    st_difference difference = {0};
    bool bad_failed;
    bool done = st_diff(verdict, &difference, good, bad, &bad_failed, error);
    int64_t step = difference.first.place.step;
    const st_trace *lacking = st_trace_is_baseline(good) && !st_has_stored_events(good, step) ? good
                              : st_trace_is_baseline(bad) && !st_has_stored_events(bad, step) ? bad
                                                                                              : NULL;
    if (done && difference.count && lacking) {
        st_verdict_insert(verdict, 0, st_finding_of_parting(&difference, bad));
        offer_rebuild(verdict, lacking, step);
    } else if (done && difference.count) {
        done = search_events(verdict, &difference, good, bad, options, error);
        if (!st_trace_is_baseline(bad))
            st_suggest_replay(verdict, bad, step);
    } else if (done && bad_failed) {
        st_verdict_free(verdict);
        *verdict = (st_verdict){0};
        st_verdict_note(verdict, st_format("The runs' records agree for as long as both go on."));
        done = st_bisect_one(verdict, bad, options, error);
    }
    st_difference_free(&difference);
    return done;
}
