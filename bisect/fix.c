/* Whatever a run takes from the recording can hide a fix, and whatever it does not take can make a failure
 * vanish by chance. So the job first gets the recorded weights and makes its own data, and further runs
 * settle what that leaves open. */
#include "base/text.h"
#include "bisect/fix_run.h"
#include "bisect/saved.h"
#include "bisect/search.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    SECONDS_WORTH_A_JUMP = 60,
    LONGEST_UNASKED_SECONDS = 900,
    MOST_STEPS_AFTER_CAUSE = 200,
    STEPS_OF_CONTEXT = 2
};

typedef struct {
    st_fix *fix;
    st_case recorded;
    const st_verdict *verdict; /* of this run alone, or NULL */
    bool has_failure;          /* the recording, in these steps */
    double seconds_before;
    st_fix_run run; /* the one that decides */
} tryout;

static bool make_run(tryout *self, st_fix_run *run, st_given given, const char *why, st_error *error)
{
    if (why)
        st_say("%s", why);
    self->fix->trials++;
    st_fix_run_free(run);
    return st_fix_run_make(run, &self->recorded, given, error);
}

static void give_up(tryout *self, const char *reason, const char *command, const char *flags)
{
    char *path = st_trace_arguments(self->recorded.trace);
    self->fix->fate = ST_UNTOLD;
    self->fix->reason = st_format("%s", reason);
    self->fix->next = command ? st_format("steptrace %s %s%s", command, path, flags)
                              : st_format("record a whole run with the change");
    free(path);
}

static bool has_note(const st_strings *notes, const char *part)
{
    for (size_t i = 0; i < notes->count; i++)
        if (strstr(notes->items[i], part))
            return true;
    return false;
}

static st_strings list_changes(const tryout *self, bool *is_known)
{
    st_strings changes = {0};
    *is_known = false;
    for (size_t i = 0; !*is_known && i < self->run.trial.ranks.count; i++) {
        const st_log *launch = &self->run.plan.ranks.items[i].launch;
        const st_log *log = &self->run.trial.ranks.items[i].log;
        *is_known =
            st_find_entry(launch, -1, STEPTRACE_SETTINGS) && st_find_entry(log, -1, STEPTRACE_SETTINGS);
        st_note_settings(launch, "the recording", log, "this run", &changes);
    }
    return changes;
}

static bool run_control(tryout *self, bool *fails, st_error *error)
{
    st_fix_run control = {0};
    st_replay_options *options = &self->recorded.request.options;
    char *const *command = options->command;
    options->command = NULL;
    bool ran = make_run(self, &control, self->run.given,
                        "no failure; running the recorded command, to see that it does fail here", error);
    options->command = command;
    *fails = ran && control.fate == ST_STILL_THERE;
    st_fix_run_free(&control);
    return ran;
}

/* A failure that would not have come back anyway is not fixed. Sets `doubt` to the reason, or to NULL. */
static bool find_doubt(tryout *self, const char **doubt, st_error *error)
{
    bool jumped = self->run.given.jump;
    bool has_command = self->recorded.request.options.command != NULL;
    const st_verdict *verdict = self->verdict;
    bool comes_back = verdict && verdict->reproduction == ST_REPRODUCED &&
                      !(jumped && has_note(&verdict->notes, "the loop was run up to there"));
    bool is_known;
    st_strings changes = list_changes(self, &is_known);
    bool is_edited = has_note(&changes, "The source of");
    bool is_unchanged = is_known && changes.count == 0 && !has_command;
    st_strings_free(&changes);
    st_finding difference = st_first_difference(&self->run, &self->recorded);
    bool differs = difference.kind != NULL;
    st_finding_free(&difference);
    *doubt = NULL;
    if (is_unchanged && (!differs || !comes_back || verdict->fidelity != ST_EXACT)) {
        *doubt =
            "the failure did not come, but the command, the Python source and the versions are as recorded";
    } else if (!comes_back && has_command && !is_edited) {
        if (!run_control(self, &comes_back, error))
            return false;
        *doubt =
            comes_back ? NULL : "the failure did not come, but neither does it with the recorded command";
    } else if (!comes_back &&
               (jumped || !differs || (verdict && verdict->reproduction == ST_NOT_REPRODUCED))) {
        *doubt = "the failure did not come, but no replay has shown that it does without the change";
    } else if (!comes_back) {
        ST_ADD(self->fix->notes,
               st_format("No replay has shown that the failure comes back without the change."));
    }
    return true;
}

/* True in `settled` if the failure is gone on the recorded data, which no longer run would add to. */
static bool try_jump(tryout *self, bool *settled, st_error *error)
{
    const char *doubt = NULL;
    if (!make_run(self, &self->run, (st_given){true, true, true}, NULL, error))
        return false;
    *settled = self->run.fate == ST_GONE && st_was_restored(&self->run) && st_state_fits(&self->run);
    if (*settled && self->has_failure && !find_doubt(self, &doubt, error))
        return false;
    *settled &= !doubt;
    if (*settled || self->seconds_before <= LONGEST_UNASKED_SECONDS)
        return true;
    *settled = true;
    char *reason =
        st_format("%s. Running the loop up to there takes about %s",
                  self->run.fate == ST_GONE ? "the failure did not come, which may be due to the jump"
                                            : "after a jump the job gets the recorded batches, variables and "
                                              "hyperparameters, so a fix to those cannot show",
                  st_show_duration(self->seconds_before).text);
    give_up(self, reason, "try", " --no-jump");
    free(reason);
    return true;
}

/* The recorded weights may not fit the edited model, or may hold the very damage that the edit prevents. */
static bool try_own_state(tryout *self, st_error *error)
{
    st_fix_run *run = &self->run;
    int64_t before = run->plan.start - 1;
    bool fits = st_state_fits(run);
    bool was_overwritten = st_differs_after(run, &self->recorded, STEPTRACE_WEIGHT, before) ||
                           st_differs_after(run, &self->recorded, STEPTRACE_MOMENT, before) ||
                           st_differs_after(run, &self->recorded, STEPTRACE_BUFFER, before);
    if (fits && (!st_was_restored(run) || run->fate == ST_GONE || !was_overwritten))
        return true;
    if (!make_run(self, run, (st_given){0},
                  fits ? "it fails with the recorded weights; running it with its own"
                       : "the recorded weights do not fit the model; running it with its own",
                  error))
        return false;
    if (!fits || run->fate != ST_GONE)
        return true;
    if (self->recorded.has_non_finite &&
        st_differs_after(run, &self->recorded, STEPTRACE_HYPERPARAMETER, before))
        ST_ADD(self->fix->notes, st_format("From the recorded weights of step %" PRId64
                                           " it still fails, so train from the start.",
                                           run->plan.start));
    else
        give_up(self, "it fails with the recorded weights and not with its own, which may be chance", NULL,
                NULL);
    return true;
}

/* Other samples would make any failure vanish. */
static bool check_data(tryout *self, st_error *error)
{
    st_data_match match = st_match_data(&self->run, &self->recorded);
    st_fix_run again = {0};
    bool ran = match != ST_AMENDED_DATA ||
               make_run(self, &again, self->run.given,
                        "the batches have changed; running again, to see that they repeat", error);
    bool repeats = match == ST_AMENDED_DATA && ran && again.fate == ST_GONE &&
                   st_data_repeats(&self->run, &again, self->recorded.request.first);
    if (ran && match != ST_SAME_DATA && !repeats) {
        ran = make_run(self, &again,
                       (st_given){.state = self->run.given.state && self->run.plan.start > 0, .data = true},
                       "these may be other samples; running it on the recorded batches", error);
        if (ran && again.fate == ST_GONE) {
            st_fix_run_free(&self->run);
            self->run = again;
            return true;
        }
        give_up(self,
                match == ST_OTHER_DATA
                    ? "it fails on the recorded batches, and its own have nothing in common with those, so "
                      "they may be other samples"
                    : "it fails on the recorded batches, and its own differ from run to run",
                NULL, NULL);
    }
    st_fix_run_free(&again);
    return ran;
}

static bool is_open(const tryout *self)
{
    return self->run.fate == ST_GONE && self->has_failure && !self->fix->reason;
}

static bool decide(tryout *self, bool jumps, st_error *error)
{
    bool settled = false;
    if (jumps && !try_jump(self, &settled, error))
        return false;
    if (settled)
        return true;
    if (jumps || self->seconds_before > SECONDS_WORTH_A_JUMP)
        st_say("running the loop from its start, so that the job makes its own data, takes about %s",
               st_show_duration(self->seconds_before).text);
    const char *doubt = NULL;
    if (!make_run(self, &self->run, (st_given){.state = true}, NULL, error) || !try_own_state(self, error) ||
        (is_open(self) && !check_data(self, error)) || (is_open(self) && !find_doubt(self, &doubt, error)))
        return false;
    if (doubt)
        give_up(self, doubt, "bisect", "   (with the code that failed)");
    return true;
}

static void conclude(tryout *self)
{
    st_fix *fix = self->fix;
    st_fix_run *run = &self->run;
    if (!fix->reason && run->fate == ST_UNTOLD)
        give_up(self,
                run->trial.timed_out ? "the job took far longer than the recording did, and was ended"
                                     : "the job ended before it had run those steps",
                "try", " --verbose");
    else if (!fix->reason && run->fate == ST_GONE && !self->has_failure)
        give_up(self, "nothing fails in those steps, in the recording either", "show", "");
    else if (!fix->reason)
        fix->fate = run->fate;
    fix->after = run->symptom;
    run->symptom = (st_symptom){0};
    fix->difference = st_first_difference(run, &self->recorded);
    fix->restored = st_was_restored(run) && (run->plan.start || run->given.data) ? run->plan.start : -1;
    fix->recorded_data = run->given.data;
    bool is_known;
    st_strings changes = list_changes(self, &is_known);
    for (size_t i = 0; i < changes.count; i++)
        ST_ADD(fix->notes, changes.items[i]);
    free(changes.items);
    if (fix->difference.kind && self->verdict && self->verdict->varying)
        ST_ADD(fix->notes,
               st_format("%s varies between replays, which may be what differs.", self->verdict->varying));
}

static int64_t earlier(int64_t step, int64_t other)
{
    return other >= 0 && other < step ? other : step;
}

/* From the cause, as far as it is known, through the symptom. */
static void choose_steps(tryout *self, const st_outcome *outcome, const st_fix_request *asked)
{
    st_request *request = &self->recorded.request;
    const st_symptom *symptom = &self->recorded.symptom;
    int64_t last = asked->last >= 0 ? asked->last : symptom->step;
    int64_t spoiled = last;
    for (const st_rank_outcome *rank = outcome->ranks.items;
         rank < outcome->ranks.items + outcome->ranks.count; rank++) {
        spoiled = earlier(earlier(earlier(spoiled, rank->bad_state.step), rank->lasting_loss.step),
                          rank->stuck_scaler);
        self->recorded.has_stuck_scaler |= rank->stuck_scaler >= 0 && rank->stuck_scaler <= last;
    }
    const st_finding *cause =
        self->verdict && self->verdict->findings.count ? self->verdict->findings.items : NULL;
    int64_t first = cause ? earlier(spoiled, cause->step) : spoiled;
    if (asked->last < 0 && last - spoiled > MOST_STEPS_AFTER_CAUSE) {
        last = spoiled + MOST_STEPS_AFTER_CAUSE;
        ST_ADD(self->fix->notes, st_format("The recording is not finite from step %" PRId64
                                           " on; --step %" PRId64 " runs on to where it ended.",
                                           spoiled, symptom->step));
    }
    self->fix->first = request->first = asked->first >= 0 ? earlier(last, asked->first) : first;
    self->fix->last = request->last = last;
    request->has_rank = request->from_top = true;
    request->rank = asked->rank >= 0 ? asked->rank : cause && cause->rank >= 0 ? cause->rank : symptom->rank;
    if (cause && cause->rank == request->rank && st_evidence_has_events(&cause->evidence))
        self->recorded.events = &cause->evidence.log;
    /* Zeros in fresh memory would pass for a fix of a read of it. */
    if (!cause || strcmp(cause->kind, "uninitialised_read") == 0)
        request->fill = ST_FILL_ONES;
}

/* A job that checks its loss raises before the records have it. */
static bool raised_on_non_finite(const tryout *self)
{
    const st_verdict *verdict = self->verdict;
    if (verdict && verdict->findings.count)
        return strcmp(verdict->findings.items[0].kind, "non_finite") == 0;
    return fnmatch("*@(finite|[!a-z]@(nan|inf)?([!a-z]*))?( *)", self->recorded.symptom.message,
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool read_case(tryout *self, st_error *error)
{
    st_case *recorded = &self->recorded;
    const st_request *request = &recorded->request;
    st_plan plan;
    st_strings ignored = {0};
    bool read = st_plan_make(&plan, recorded->trace, request, &ignored, error);
    int64_t from = plan.start > STEPS_OF_CONTEXT ? plan.start - STEPS_OF_CONTEXT : 0;
    for (size_t i = 0; read && i < plan.ranks.count; i++) {
        st_log records = {0};
        read = st_read_steps(recorded->trace, &recorded->trace->ranks.items[i], from, request->last, &records,
                             error);
        ST_ADD(recorded->records, records);
        self->recorded.has_non_finite |=
            st_find_non_finite(&records, request->first, &plan.ranks.items[i].launch) != NULL;
    }
    const st_symptom *symptom = &recorded->symptom;
    /* A kill from outside is not the step's failure. */
    bool ends_here = symptom->kind && symptom->step >= request->first && symptom->step <= request->last &&
                     (strcmp(symptom->kind, "killed") != 0 || plan.patience > 0);
    recorded->has_non_finite |= ends_here && raised_on_non_finite(self);
    self->has_failure = ends_here || self->recorded.has_non_finite || recorded->has_stuck_scaler;
    self->seconds_before = plan.seconds_before;
    if (read) {
        char *command = st_command_line(&plan.ranks.items[0].launch, request->options.command);
        st_say("trying on %s, up to step %" PRId64 ": %s", recorded->trace->store.shown, request->last,
               command);
        free(command);
    }
    st_strings_free(&ignored);
    st_plan_free(&plan);
    return read;
}

bool st_try_fix(st_fix *fix, st_trace *trace, const st_fix_request *request, st_error *error)
{
    *fix = (st_fix){0};
    st_outcome outcome;
    st_saved saved = {0};
    tryout self = {.fix = fix, .recorded = {.trace = trace, .request.options = request->options}};
    bool done = st_outcome_read(&outcome, trace, error) && st_verdict_load(&saved, trace, error);
    self.verdict = saved.exists && !saved.good_name && !saved.is_early ? &saved.verdict : NULL;
    /* Only bisect sets the ranks' weights side by side. */
    const char *found = self.verdict ? saved.verdict.symptom.kind : NULL;
    bool drifts = !outcome.symptom.kind && found && strcmp(found, "replica_drift") == 0;
    st_symptom *symptom = drifts ? &saved.verdict.symptom : &outcome.symptom;
    symptom->kind = drifts ? "replica_drift" : symptom->kind;
    self.recorded.symptom = fix->before = *symptom;
    *symptom = (st_symptom){0};
    done = done &&
           (fix->before.kind || request->last >= 0 ||
            st_fail(error, "%s holds no failure to fix. Next: give --step N, to see what a change does there",
                    trace->store.shown));
    if (done)
        choose_steps(&self, &outcome, request);
    done = done && read_case(&self, error) &&
           decide(&self,
                  !request->options.no_jump && (request->jumps || self.seconds_before > SECONDS_WORTH_A_JUMP),
                  error);
    if (done)
        conclude(&self);
    st_fix_run_free(&self.run);
    for (size_t i = 0; i < self.recorded.records.count; i++)
        st_log_free(&self.recorded.records.items[i]);
    free(self.recorded.records.items);
    st_saved_free(&saved);
    st_outcome_free(&outcome);
    return done;
}

void st_fix_free(st_fix *fix)
{
    free(fix->reason);
    free(fix->next);
    st_symptom_free(&fix->before);
    st_symptom_free(&fix->after);
    st_finding_free(&fix->difference);
    st_strings_free(&fix->notes);
}
