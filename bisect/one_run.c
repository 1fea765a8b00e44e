/* Finds the cause of one run's failure. */
#include "bisect/one_run.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>

/* A job that was killed in the midst of its work has nothing to replay. */
static bool ended_in_step(st_search *self, bool *ended, st_error *error)
{
    const st_symptom *symptom = &self->verdict->symptom;
    *ended = strcmp(symptom->kind, "non_finite") != 0 && strcmp(symptom->kind, "library_error") != 0;
    if (!*ended)
        return true;
    st_log records = {0};
    bool read = st_read_steps(self->trace, self->trace->ranks.items,
                              symptom->step > 0 ? symptom->step - 1 : 0, symptom->step, &records, error);
    if (strcmp(symptom->kind, "killed") == 0)
        *ended = st_hang_patience(self->trace, &records) > 0;
    st_log_free(&records);
    return read;
}

/* A loss that was not finite once is reported only where nothing worse happened. */
static bool find_lead(const st_search *self, st_lead *from)
{
    const st_rank_outcome *outcome = self->outcome;
    if (outcome->bad_state.step >= 0)
        *from = (st_lead){outcome->bad_state, st_format("%s", outcome->bad_tensor), false};
    else if (outcome->lasting_loss.step >= 0)
        *from = (st_lead){outcome->lasting_loss, NULL, false};
    else if (outcome->stuck_scaler >= 0)
        *from = (st_lead){{outcome->stuck_scaler, -1}, NULL, true};
    else if (outcome->bad_loss.step >= 0 && self->verdict->findings.count == 0)
        *from = (st_lead){outcome->bad_loss, NULL, false};
    else
        return false;
    return true;
}

static bool diagnose(st_search *self, st_error *error)
{
    st_verdict *verdict = self->verdict;
    bool explained = false;
    bool ended = false;
    verdict->conclusion = ST_FOUND;
    if (!ended_in_step(self, &ended, error) || (ended && !st_diagnose_failure(self, &explained, error)))
        return false;
    st_lead from;
    if (!explained && find_lead(self, &from)) {
        verdict->conclusion = ST_FOUND; /* this stands on its own replay */
        if (!st_diagnose_numbers(self, from, false, &explained, error))
            return false;
    }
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

/* True if the records alone settle the verdict. */
static bool settle(st_verdict *verdict, const st_trace *trace, const st_outcome *outcome)
{
    const st_rank_outcome *rank = outcome->first;
    bool has_gap = rank && (rank->gap || (!rank->exited && outcome->status == ST_FINISHED));
    bool has_anomaly =
        rank && (rank->bad_state.step >= 0 || rank->bad_loss.step >= 0 || rank->stuck_scaler >= 0);
    if (verdict->symptom.kind && !rank)
        st_verdict_give_up(verdict,
                           st_format("%s before it did anything with PyTorch", verdict->symptom.message));
    else if (has_gap && !has_anomaly)
        st_verdict_give_up(verdict,
                           st_format("nothing is wrong in the %" PRId64 " recorded steps, but the recording "
                                     "ends before the job did",
                                     outcome->steps));
    else if (verdict->symptom.kind && outcome->ranks.count > 1)
        st_verdict_give_up(verdict, st_format("this version finds causes in jobs of one rank only"));
    else if (verdict->symptom.kind)
        return false;
    else if (outcome->steps == 0)
        st_verdict_give_up(verdict, st_format("%s has no steps", trace->store.shown));
    else if (outcome->status == ST_RUNNING)
        st_verdict_give_up(verdict, st_format("the job is still running; nothing is wrong in its %" PRId64
                                              " steps so far",
                                              outcome->steps));
    else
        verdict->reason =
            st_format("%" PRId64 " steps finished, with finite losses and state", outcome->steps);
    return true;
}

bool st_bisect_one(st_verdict *verdict, st_trace *trace, const st_replay_options *options, st_error *error)
{
    st_outcome outcome;
    bool done = st_outcome_read(&outcome, trace, error);
    verdict->symptom = outcome.symptom;
    outcome.symptom = (st_symptom){0};
    for (size_t i = 0; i < outcome.notes.count; i++)
        st_verdict_note(verdict, st_format("%s", outcome.notes.items[i]));
    if (done && !settle(verdict, trace, &outcome)) {
        st_search self = {verdict, trace, outcome.first,
                          .window = {.trace = trace, .request.options = *options}};
        if (outcome.first->gap && strcmp(verdict->symptom.kind, "exit") == 0)
            verdict->symptom.kind = "non_finite"; /* the exit lies in the gap */
        done = diagnose(&self, error);
        st_taint_free(&self.taint);
        st_history_free(&self.history);
        st_replay_free(&self.window.replay);
    }
    st_outcome_free(&outcome);
    return done;
}
