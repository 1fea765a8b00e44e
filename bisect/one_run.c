/* Finds the cause of one run's failure. */
#include "bisect/one_run.h"
#include "bisect/damaged.h"
#include "bisect/ranks/standstill.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>

enum {
    KINDS_OF_LEAD = 4
};

/* A job that was killed in the midst of its work has nothing to replay. */
static bool ended_in_step(st_search *self, bool *ended, st_error *error)
{
    const st_symptom *symptom = &self->verdict->symptom;
    *ended = strcmp(symptom->kind, "non_finite") != 0 && strcmp(symptom->kind, "library_error") != 0;
    if (!*ended)
        return true;
    st_log records = {0};
    bool read = st_read_steps(self->trace, self->rank, symptom->step > 0 ? symptom->step - 1 : 0,
                              symptom->step, &records, error);
    if (strcmp(symptom->kind, "killed") == 0)
        *ended = st_hang_patience(self->trace, &records) > 0 &&
                 (self->all->ranks.count == 1 || self->all->standstill->is_hang);
    st_log_free(&records);
    return read;
}

/* A loss that was not finite once is reported only where nothing worse happened, or before a step that took
 * another path. `worst` counts down from the state to such a loss. */
static bool find_lead(const st_search *self, const st_rank_outcome *rank, int worst, st_lead *from)
{
    const st_verdict *verdict = self->verdict;
    const st_finding *first = verdict->findings.items;
    bool matters = verdict->findings.count == 0 ||
                   (strcmp(first->kind, "control_flow") == 0 && rank->bad_loss.step <= verdict->symptom.step);
    const st_place places[] = {rank->bad_state,
                               rank->lasting_loss,
                               {rank->stuck_scaler, -1},
                               matters ? rank->bad_loss : (st_place){-1, 0}};
    *from = (st_lead){places[worst], NULL, worst == 2};
    return from->place.step >= 0;
}

/* From the rank that shows it first. */
static bool diagnose_numbers(st_search *self, st_error *error)
{
    const st_rank_outcome *ranks = self->all->ranks.items;
    for (int worst = 0; worst < KINDS_OF_LEAD; worst++) {
        st_lead from = {{INT64_MAX, 0}, NULL, false};
        size_t rank = ST_NONE;
        for (size_t i = 0; i < self->all->ranks.count; i++) {
            st_lead lead;
            if (find_lead(self, &ranks[i], worst, &lead) && lead.place.step < from.place.step) {
                from = lead;
                rank = i;
            }
        }
        if (rank == ST_NONE)
            continue;
        bool found;
        self->verdict->conclusion = ST_FOUND; /* this stands on its own replay */
        if (!st_search_focus(self, rank, error))
            return false;
        from.name = worst == 0 ? st_format("%s", ranks[rank].bad_tensor) : NULL;
        return st_diagnose_numbers(self, from, false, &found, error);
    }
    return true;
}

/* A number that went bad after the step that took another path, or long before it, is another matter. */
static void order_control_flow(st_verdict *verdict)
{
    st_finding *findings = verdict->findings.items;
    for (size_t i = 1; i < verdict->findings.count; i++) {
        int64_t later = findings[i].step - findings[0].step;
        if (strcmp(findings[i].kind, "control_flow") != 0 || later == 0 || later == 1)
            continue;
        st_finding moved = findings[i];
        memmove(findings + 1, findings, i * sizeof *findings);
        findings[0] = moved;
    }
}

static bool diagnose(st_search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    bool explained = false;
    bool ended = false;
    verdict->conclusion = ST_FOUND;
    if (self->all->standstill->kind
            ? !st_diagnose_standstill(self, &explained, error)
            : !ended_in_step(self, &ended, error) || (ended && !st_diagnose_failure(self, &explained, error)))
        return false;
    if (verdict->findings.count && strcmp(verdict->findings.items[0].kind, "stuck") == 0)
        st_add_stacks(verdict->findings.items, &self->outcome->stacks);
    if (!explained && !diagnose_numbers(self, error))
        return false;
    order_control_flow(verdict);
    if (verdict->findings.count == 0 && self->outcome->ignored.kind)
        return st_diagnose_ignored_error(self, error);
    if (verdict->findings.count == 0) {
        st_verdict_give_up(verdict,
                           st_format("%s at step %" PRId64 ", with no exception and nothing non-finite "
                                     "to follow back",
                                     verdict->symptom.message, verdict->symptom.step));
        return true;
    }
    int64_t step = verdict->findings.items[0].step;
    if (self->outcome->bad_loss.step >= 0 && self->outcome->bad_loss.step < step)
        st_verdict_note(verdict,
                        st_format("The loss was not finite at step %" PRId64 " too, and the job recovered.",
                                  self->outcome->bad_loss.step));
    if (!verdict->next)
        st_suggest_replay(verdict, self->trace, step);
    return true;
}

static void give_up_on_missing(st_verdict *verdict, const st_trace *trace)
{
    const char *why = verdict->symptom.kind
                          ? "which may be the cause, and without which nothing can be replayed"
                          : "though nothing is wrong in the rest";
    st_verdict_give_up(verdict,
                       st_format("the trace lacks %s, %s",
                                 st_show_ranks(trace->missing.items, trace->missing.count).text, why));
}

static const st_rank_outcome *find_gap(const st_outcome *outcome)
{
    const st_rank_outcome *end = outcome->ranks.items + outcome->ranks.count;
    for (const st_rank_outcome *rank = outcome->ranks.items; outcome->first && rank && rank < end; rank++)
        if ((rank == outcome->first || !outcome->first->has_raised) &&
            (rank->gap || (!rank->exited && outcome->status == ST_FINISHED)))
            return rank;
    return NULL;
}

/* True if the records alone settle the verdict. */
static bool settle(st_verdict *verdict, const st_trace *trace, const st_outcome *outcome)
{
    const st_rank_outcome *rank = outcome->first;
    st_standstill_kind standstill = outcome->standstill->kind;
    bool has_gap = find_gap(outcome) && standstill != ST_MISMATCH;
    bool has_anomaly =
        rank && (rank->bad_state.step >= 0 || rank->bad_loss.step >= 0 || rank->stuck_scaler >= 0);
    if (verdict->symptom.kind && !rank)
        st_verdict_give_up(verdict,
                           st_format("%s before it did anything with PyTorch", verdict->symptom.message));
    else if (trace->missing.count && standstill != ST_MISMATCH && standstill != ST_STUCK_RANK)
        give_up_on_missing(verdict, trace);
    else if (has_gap && !has_anomaly)
        st_verdict_give_up(verdict,
                           st_format("nothing is wrong in the %" PRId64 " recorded steps, but the recording "
                                     "ends before the job did",
                                     outcome->steps));
    else if (verdict->symptom.kind)
        return false;
    else if (outcome->steps == 0)
        st_verdict_give_up(verdict, st_format("%s has no steps", trace->store.shown));
    else if (outcome->status == ST_RUNNING)
        st_verdict_give_up(verdict, st_format("the job is still running; nothing is wrong in its %" PRId64
                                              " steps so far",
                                              outcome->steps));
    else if (st_trace_first_lacking(trace, 0, INT64_MAX, ST_KEPT_DIGESTS) >= 0)
        verdict->reason =
            st_format("%" PRId64 " steps finished, with finite losses and state in all that the disk "
                      "budget kept",
                      outcome->steps);
    else
        verdict->reason =
            st_format("%" PRId64 " steps finished, with finite losses and state", outcome->steps);
    return true;
}

/* For a finding that was not made at an entry of a replay. */
static void keep_evidence(const st_search *self)
{
    st_finding *first = self->verdict->findings.items;
    const st_replay *replay = &self->window.replay;
    if (!self->verdict->findings.count || st_evidence_has_events(&first->evidence))
        return;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        if (replay->ranks.items[i].number == first->rank) {
            st_log_free(&first->evidence.log);
            first->evidence = st_evidence_of(&replay->ranks.items[i].log, NULL);
        }
    }
}

/* What was found so far stands as a candidate. */
static bool bear_out_of_reach(st_verdict *verdict, const st_error *error)
{
    if (error->is_out_of_reach)
        st_verdict_give_up(verdict, st_format("%s", error->text));
    return error->is_out_of_reach;
}

static void doubt_after_dropped(st_verdict *verdict, const st_trace *trace)
{
    int64_t step = verdict->findings.count ? verdict->findings.items[0].step : 0;
    if (verdict->conclusion == ST_FOUND && st_trace_follows_dropped(trace, step))
        st_verdict_give_up(verdict, st_format("the trouble may have begun before step %" PRId64
                                              ", in steps that the disk budget dropped",
                                              step));
}

bool st_bisect_one(st_verdict *verdict, st_trace *trace, const st_replay_options *options, st_error *error)
{
    st_outcome outcome;
    bool done =
        st_outcome_read(&outcome, trace, error) && (!outcome.is_partial || st_refuse_damaged(trace, error));
    verdict->symptom = outcome.symptom;
    outcome.symptom = (st_symptom){0};
    st_verdict_copy_notes(verdict, &outcome.notes);
    for (size_t i = 0; i < outcome.waits.count; i++)
        ST_ADD(verdict->waits, st_format("%s", outcome.waits.items[i]));
    st_search self = {verdict, trace, &outcome, .window = {.trace = trace, .request.options = *options}};
    done = done &&
           (!outcome.first || st_search_focus(&self, (size_t)(outcome.first - outcome.ranks.items), error));
    if (done && !settle(verdict, trace, &outcome)) {
        if (outcome.first->gap && strcmp(verdict->symptom.kind, "exit") == 0)
            verdict->symptom.kind = "non_finite"; /* the exit lies in the gap */
        done = diagnose(&self, error);
    }
    done = done && (outcome.ranks.count < 2 || st_diagnose_drift(&self, error));
    done = done || bear_out_of_reach(verdict, error);
    doubt_after_dropped(verdict, trace);
    keep_evidence(&self);
    st_search_free(&self);
    st_outcome_free(&outcome);
    return done;
}
