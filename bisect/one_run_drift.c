/* Finds what made the replicas of a weight differ. */
#include "base/text.h"
#include "base/value.h"
#include "bisect/difference.h"
#include "bisect/divergence.h"
#include "bisect/one_run.h"
#include "bisect/ranks/drift.h"
#include "bisect/suspects.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

static void place_at(st_finding *finding, const st_log *log, const st_entry *event, const char *what)
{
    st_finding placed = st_finding_at(finding->kind, log, event, finding->summary);
    placed.rank = finding->rank;
    ST_ADD(placed.details, st_format("%s", what));
    finding->summary = NULL;
    st_finding_free(finding);
    *finding = placed;
}

static const char *explain_difference(const st_log *log, st_origin origin)
{
    ST_EACH_VALUE (value, log, origin.entry)
        if (value->flags & STEPTRACE_GENERATOR)
            return "here each rank draws its own random numbers, and no collective evens them out";
    if (origin.entry->kind == STEPTRACE_HOST)
        return "here the ranks set different values";
    return origin.kind == ST_ORIGIN_COMPUTED ? "here equal inputs give the ranks different results"
                                             : "here the ranks give different scalar arguments";
}

static void report_origin(st_finding *finding, const st_replay *replay, const st_drift *drift,
                          const st_divergence *divergence, st_origin origin)
{
    const st_log *log = divergence->sides[origin.side].flow.log;
    if (origin.kind == ST_ORIGIN_UNPAIRED && origin.entry->phase != STEPTRACE_PHASE_DATA) {
        finding->rank = drift->is_minority
                            ? finding->rank
                            : replay->ranks.items[origin.side == ST_BAD ? drift->odd : drift->usual].number;
        place_at(finding, log, origin.entry,
                 origin.side == ST_BAD || !drift->is_minority ? "only this rank runs this"
                                                              : "only the other ranks run this");
    } else if (origin.kind == ST_ORIGIN_COMPUTED || origin.kind == ST_ORIGIN_ARGUMENTS) {
        place_at(finding, log, origin.entry, explain_difference(log, origin));
    } else if (origin.kind && st_flow_name(&divergence->sides[origin.side].flow, origin.value, true)) {
        ST_ADD(finding->details,
               st_format("it depends on each rank's own batch, with no collective in between: "
                         "is its gradient reduced?"));
    }
}

/* The two ranks stand in for two runs. */
static void compare_ranks(st_divergence *divergence, const st_replay *replay, const st_drift *drift)
{
    st_divergence_init(divergence, &replay->ranks.items[drift->usual].log,
                       &replay->ranks.items[drift->odd].log);
    divergence->are_ranks = true;
}

/* Returns the hyperparameter that may explain the operator, if any. */
static st_suspect find_operator(st_finding *finding, const st_replay *replay, const st_drift *drift)
{
    st_divergence divergence;
    compare_ranks(&divergence, replay, drift);
    const st_entry *update = st_find_entry(divergence.sides[ST_BAD].flow.log, drift->step, STEPTRACE_UPDATE);
    st_origin origin =
        update ? st_divergence_trace(&divergence, update, STEPTRACE_WEIGHT, drift->tensor) : (st_origin){0};
    st_suspect who = origin.kind ? st_find_suspect(&divergence, origin, update) : (st_suspect){0};
    report_origin(finding, replay, drift, &divergence, origin);
    st_divergence_free(&divergence);
    return who;
}

/* It may have been set some steps before it mattered, as when a scaler skipped those. */
static bool find_setting(st_search *self, st_finding *finding, const st_drift *drift, st_suspect who,
                         st_error *error)
{
    st_place parted;
    if (!st_find_parting_of_ranks(&parted, self->trace, (size_t[]){drift->usual, drift->odd}, who.role,
                                  who.name, drift->step, error))
        return false;
    const st_replay *replay = &self->window.replay;
    if (parted.step < 0 || !st_search_try(self, parted.step) || replay->fidelity == ST_DIVERGED)
        return true;
    st_divergence divergence;
    compare_ranks(&divergence, replay, drift);
    const st_entry *point = st_find_point(divergence.sides[ST_BAD].flow.log, parted.step, parted.ordinal);
    st_origin origin = point ? st_divergence_trace(&divergence, point, who.role, who.name) : (st_origin){0};
    if (origin.kind && origin.entry->kind == STEPTRACE_HOST)
        report_origin(finding, replay, drift, &divergence, origin);
    st_divergence_free(&divergence);
    return true;
}

static bool find_origin(st_search *self, st_finding *finding, const st_drift *drift, st_error *error)
{
    self->window.request.host_events = true;
    if (!st_search_try(self, drift->step) || self->window.replay.fidelity == ST_DIVERGED)
        return true;
    st_suspect who = find_operator(finding, &self->window.replay, drift);
    bool read = who.role != STEPTRACE_HYPERPARAMETER || find_setting(self, finding, drift, who, error);
    free(who.name);
    return read;
}

bool st_diagnose_drift(st_search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    st_drift drift;
    bool read = st_drift_find(&drift, self->trace, error);
    if (!read || drift.step < 0 || !drift.tensor) {
        free(drift.tensor);
        return read;
    }
    const st_rank *ranks = self->trace->ranks.items;
    st_short since = {"the start"};
    if (!drift.from_start)
        snprintf(since.text, sizeof since.text, "the update of step %" PRId64, drift.step);
    st_finding finding = st_finding_in_step(
        "replica_drift", drift.step,
        st_format("%s differs between ranks %" PRId64 " and %" PRId64 " from %s on", drift.tensor,
                  ranks[drift.odd].number, ranks[drift.usual].number, since.text));
    finding.rank = drift.is_minority ? ranks[drift.odd].number : ST_UNDECIDED_RANK;
    bool is_only = !verdict->symptom.kind;
    read = !is_only || drift.from_start || find_origin(self, &finding, &drift, error);
    finding.tensor = drift.tensor;
    if (drift.others)
        ST_ADD(finding.details, st_format("%zu more weights differ by the end", drift.others));
    if (is_only) {
        verdict->symptom = (st_symptom){"replica_drift",
                                        drift.step,
                                        ranks[drift.odd].number,
                                        st_format("%s", finding.summary),
                                        {0},
                                        NULL};
        verdict->conclusion = ST_FOUND;
        st_suggest_replay(verdict, self->trace, finding.step);
    }
    st_verdict_insert(verdict, verdict->findings.count, finding);
    return read;
}
