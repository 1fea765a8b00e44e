#include "replay/replay.h"

#include "base/text.h"
#include "base/value.h"
#include "capture/protocol.h"
#include "replay/alone_result.h"
#include "replay/surroundings.h"
#include "replay/symptom.h"
#include "replay/varying.h"
#include "store/cursor.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* The spread is one sample of a random quantity, hence the wide margin. */
static const double spread_margin = 100;
static const double rounding_floor = 1e-6;
/* Hashing takes PyTorch down another path in a few operators, which only rounds differently. */
static const double rounding_limit = 1e-3;

enum {
    LONGEST_UNASKED_FALLBACK_SECONDS = 900,
    STEPS_BEFORE_VARYING = 2,
    MOST_RESYNCED = 20
};

typedef struct {
    st_replay *result;
    st_trace *trace;
    const st_request *request;
    st_plan plan;
    st_trial_kind kind;
    st_trial trial; /* the one whose events are reported */
    size_t focus;
} replayer;

const char *st_fidelity_name(st_fidelity fidelity)
{
    return (const char *[]){"exact", "inexact", "approximate", "diverged"}[fidelity];
}

bool st_within_spread(double distance, double spread)
{
    return distance <= spread_margin * spread + rounding_floor;
}

static bool run(replayer *self, st_trial *trial, st_trial_kind kind, st_error *error)
{
    self->result->trials++;
    st_horizon other;
    st_horizon *horizon = trial == &self->trial ? &self->result->horizon : &other;
    return st_trial_run(trial, &self->plan, self->request, kind, error) &&
           (!self->plan.is_alone ||
            st_alone_settle(trial, &self->plan, self->trace, self->request, horizon, error));
}

static const st_log *log_of(const replayer *self, const st_trial *trial)
{
    return &trial->ranks.items[self->focus].log;
}

static st_comparison compare_with_recording(const replayer *self, const st_trial *trial, size_t rank)
{
    const st_request *request = self->request;
    bool may_stop = request->deadlocks || self->result->horizon.through != ST_THROUGH_STEP;
    return st_compare_until(&self->plan.ranks.items[rank].points, &trial->ranks.items[rank].log,
                            request->first, may_stop ? request->last : INT64_MAX);
}

/* A difference reaches the other ranks with the update, so the rank that shows it before then comes first. */
static bool is_worse(const st_comparison *a, const st_comparison *b)
{
    if (st_comparison_is_exact(a) || st_comparison_is_exact(b))
        return !st_comparison_is_exact(a);
    if (a->broken != b->broken)
        return a->broken;
    return a->step != b->step ? a->step < b->step : a->point < b->point;
}

static void choose_focus(replayer *self)
{
    for (size_t i = 0; i < self->plan.ranks.count; i++) {
        st_comparison comparison = compare_with_recording(self, &self->trial, i);
        if (i == 0 || is_worse(&comparison, &self->result->comparison)) {
            self->result->comparison = comparison;
            self->focus = i;
        }
    }
}

/* What a collective delivers varies as soon as any rank's part of it does. */
static bool varies_sooner(const st_entry *a, const st_entry *b)
{
    if ((a->flags ^ b->flags) & STEPTRACE_ARRIVAL)
        return b->flags & STEPTRACE_ARRIVAL;
    return a->time < b->time;
}

/* Takes the log with the varying event out of `trial`. */
static void note_varying(replayer *self, st_trial *trial, const st_trial *other)
{
    st_replay *result = self->result;
    size_t found = 0;
    result->varying = NULL;
    for (size_t i = 0; i < trial->ranks.count; i++) {
        const st_entry *event = st_find_varying_event(&trial->ranks.items[i].log, &other->ranks.items[i].log);
        if (event && (!result->varying || varies_sooner(event, result->varying))) {
            result->varying = event;
            found = i;
        }
    }
    st_log_free(&result->varying_log);
    result->varying_rank = self->plan.ranks.items[found].number;
    result->varying_log = trial->ranks.items[found].log;
    trial->ranks.items[found].log = (st_log){0};
}

/* Once the weights vary, every event does, so the step to look at is the first that varied. */
static bool look_where_it_began(replayer *self, int64_t step, st_error *error)
{
    st_request request = *self->request;
    request.first =
        step - STEPS_BEFORE_VARYING > self->plan.start ? step - STEPS_BEFORE_VARYING : self->plan.start;
    request.last = step;
    st_trial trials[2] = {0};
    bool ran = true;
    for (size_t i = 0; ran && i < ST_COUNT(trials); i++, self->result->trials++)
        ran = st_trial_run(&trials[i], &self->plan, &request, self->kind, error);
    if (ran)
        note_varying(self, &trials[0], &trials[1]);
    st_trial_free(&trials[0]);
    st_trial_free(&trials[1]);
    return ran;
}

/* Sets `varies` if another replay gives other results than the first. */
static bool measure_spread(replayer *self, bool *varies, st_error *error)
{
    st_replay *result = self->result;
    st_trial again;
    bool ran = run(self, &again, self->kind, error);
    if (ran) {
        st_comparison between =
            st_compare(log_of(self, &self->trial), log_of(self, &again), self->request->first);
        *varies = between.start_differs || between.results_differ;
        result->spread = fmax(result->spread, between.distance);
        if (*varies && !result->varying)
            note_varying(self, &again, &self->trial);
        if (*varies && !result->varying && between.step < self->request->first)
            ran = look_where_it_began(self, between.step, error);
    }
    st_trial_free(&again);
    return ran;
}

static bool try_unhashed(replayer *self, st_error *error)
{
    st_trial plain;
    st_trial_kind kind = self->kind;
    kind.hashed = false;
    st_say("both replays agree; replaying without hashing, to see whether hashing is the cause");
    bool ran = run(self, &plain, kind, error);
    st_comparison comparison =
        ran ? compare_with_recording(self, &plain, self->focus) : (st_comparison){.broken = true};
    if (st_comparison_is_exact(&comparison)) {
        self->result->fidelity = ST_INEXACT;
        ST_ADD(self->result->notes,
               st_format("A replay without hashing matched the recording bit for bit. PyTorch "
                         "rounds a few operators differently while they are observed."));
    }
    st_trial_free(&plain);
    return ran;
}

static bool judge(replayer *self, st_error *error)
{
    st_replay *result = self->result;
    choose_focus(self);
    const st_comparison *comparison = &result->comparison;
    result->fidelity = st_comparison_is_exact(comparison) ? ST_EXACT : ST_DIVERGED;
    result->varying = NULL;
    result->spread = self->plan.gathering.spread;
    if (result->fidelity == ST_EXACT || comparison->broken || self->request->once)
        return true;
    st_say("%s; replaying again, to see whether replays differ from each other", comparison->difference);
    bool varies = false;
    if (!measure_spread(self, &varies, error))
        return false;
    /* What is sent is compared only in hashed steps, and gathered results would hide that it differs. */
    if (!varies && !self->plan.gathering.varies)
        return comparison->distance > rounding_limit || self->plan.is_gathered || try_unhashed(self, error);
    if (!st_within_spread(comparison->distance, result->spread) && !measure_spread(self, &varies, error))
        return false;
    if (st_within_spread(comparison->distance, result->spread))
        result->fidelity = comparison->start_differs ? ST_APPROXIMATE : ST_INEXACT;
    return true;
}

static st_reproduction check_symptom(const replayer *self)
{
    st_reproduction symptom = st_check_symptom(self->trace, self->request, &self->plan, &self->trial);
    bool is_out_of_sight = self->result->horizon.through != ST_THROUGH_STEP && symptom == ST_NOT_REPRODUCED;
    return is_out_of_sight ? ST_NO_SYMPTOM : symptom;
}

/* A jump skips code that may have built or changed something which no snapshot holds, and leaves
 * data loaders at other samples. */
static bool fall_back(replayer *self, st_error *error)
{
    st_replay *result = self->result;
    bool diverged = result->fidelity == ST_DIVERGED;
    if ((!diverged && check_symptom(self) != ST_NOT_REPRODUCED) || !self->kind.jump ||
        self->plan.is_gathered || self->plan.start <= ST_WARM_UP_STEPS || self->request->options.withhold ||
        self->request->once || st_trial_never_trained(&self->trial, &self->plan))
        return true;
    st_error why = {0};
    st_error_set(&why, "The jump to step %" PRId64 " could not be verified (%s)", self->plan.start,
                 diverged ? result->comparison.difference : "the failure did not come back");
    st_short time = st_show_duration(self->plan.seconds);
    if (self->plan.seconds_before > LONGEST_UNASKED_FALLBACK_SECONDS) {
        ST_ADD(result->notes,
               st_format("%s. Next: add --no-jump to run the loop up to there, which takes about %s.",
                         why.text, time.text));
        return true;
    }
    st_say("%s. Running the loop up to there takes about %s.", why.text, time.text);
    st_trial jumped = self->trial;
    self->kind.jump = false;
    result->varying = NULL;
    bool ran = run(self, &self->trial, self->kind, error);
    bool changed = ran && (!diverged || result->comparison.broken);
    if (ran && !changed) {
        st_comparison between =
            st_compare(log_of(self, &jumped), log_of(self, &self->trial), self->request->first);
        changed = !st_comparison_is_exact(&between);
    }
    st_trial_free(&jumped);
    if (changed)
        ST_ADD(result->notes, st_format("%s, so the loop was run up to there.", why.text));
    return changed ? judge(self, error) : ran;
}

static void add_once(st_strings *names, const char *name)
{
    if (names->count < MOST_RESYNCED && !st_strings_contain(names, name))
        ST_ADD(*names, st_format("%s", name));
}

static void count_work(st_replay *result, const st_log *log, int64_t first)
{
    ST_EACH_ENTRY (entry, log) {
        result->steps_run += entry->kind == STEPTRACE_UPDATE;
        result->events += st_entry_is_work(entry);
        ST_EACH_VALUE (value, log, entry)
            if (value->role == STEPTRACE_RESYNCED && entry->step >= first && entry->kind != STEPTRACE_ORIGIN)
                add_once(&result->resynced, st_log_text(log, value->name));
    }
    size_t end = log->entries.count;
    while (end > 0 && (log->entries.items[end - 1].kind == STEPTRACE_COMPLETED ||
                       log->entries.items[end - 1].kind == STEPTRACE_EXCHANGE))
        end--;
    result->steps_run += end > 0 && log->entries.items[end - 1].kind != STEPTRACE_UPDATE &&
                         (result->events || st_find_entry(log, -1, STEPTRACE_CALL));
}

static void note_unobserved(st_replay *result, const st_log *log)
{
    const st_entry *first = NULL;
    size_t count = 0;
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_event(entry) && entry->flags & STEPTRACE_UNOBSERVED && count++ == 0)
            first = entry;
    if (first)
        ST_ADD(result->notes, st_format("Not observed: the buffers, or the kernels inside, of %zu event%s. "
                                        "The first is %.200s at %s:%d.",
                                        count, count > 1 ? "s" : "", st_log_text(log, first->name),
                                        st_log_text(log, first->file), first->line));
    bool has_kernels = st_find_entry(log, -1, STEPTRACE_KERNEL) != NULL;
    if (!has_kernels && result->events &&
        st_value_find(log, st_find_entry(log, -1, STEPTRACE_SETTINGS), STEPTRACE_SETTING, "gpu"))
        ST_ADD(result->notes,
               st_format("Not observed: the job uses a GPU, but no launch was seen. Next: steptrace doctor"));
}

static void explain_trouble(const replayer *self)
{
    st_replay *result = self->result;
    const st_rank_trial *trial = &self->trial.ranks.items[self->focus];
    for (size_t i = 0; i < self->trial.refused.count; i++)
        ST_ADD(result->notes, st_format("Isolation refused a connection to %s; --allow-network permits it.",
                                        self->trial.refused.items[i]));
    if (self->trial.timed_out && !self->trial.stalled && result->symptom != ST_REPRODUCED)
        ST_ADD(result->notes, st_format("The replay took far longer than the recording did, and was ended."));
    if (result->fidelity != ST_DIVERGED && result->symptom != ST_NOT_REPRODUCED)
        return;
    if (st_trial_never_trained(&self->trial, &self->plan))
        ST_ADD(
            result->notes,
            st_format("The job ended before its first step. A job that resumes may miss its checkpoint, or "
                      "find its work done: give its command after --, without the resume flag or with a new "
                      "output directory. A replay has no standard input."));
    if (self->trial.hidden.count)
        ST_ADD(result->notes, st_format("%s is newer than the recording, so it was hidden from the job.",
                                        self->trial.hidden.items[0]));
    st_note_missing_variables(&self->plan.ranks.items[self->focus].launch, &result->notes);
    for (size_t i = 0; trial->wait_status != 0 && i < trial->output.count; i++)
        ST_ADD(result->notes, st_format("The job printed: %s", trial->output.items[i]));
}

void st_replay_focus(st_replay *replay, int64_t rank)
{
    for (const st_rank_replay *own = replay->ranks.items; own < replay->ranks.items + replay->ranks.count;
         own++) {
        if (own->number != rank)
            continue;
        replay->rank = rank;
        replay->log = own->log;
        replay->signal = own->signal;
        replay->timed_out = own->timed_out;
        replay->stalled = own->timed_out && replay->fell_silent;
        replay->output = own->output;
    }
}

static void keep_ranks(replayer *self)
{
    for (size_t i = 0; i < self->plan.ranks.count; i++) {
        st_rank_trial *trial = &self->trial.ranks.items[i];
        int signal = WIFSIGNALED(trial->wait_status) ? WTERMSIG(trial->wait_status) : 0;
        st_rank_replay own = {self->plan.ranks.items[i].number, trial->log, signal,
                              self->trial.timed_out && signal == SIGKILL, trial->output};
        ST_ADD(self->result->ranks, own);
        ST_ADD(self->result->payloads, trial->payloads);
        *trial = (st_rank_trial){0};
    }
}

static void conclude(replayer *self)
{
    st_replay *result = self->result;
    const st_rank_plan *rank = &self->plan.ranks.items[self->focus];
    result->differing_rank = rank->number;
    result->start = self->plan.start;
    result->symptom = check_symptom(self);
    result->restores_first = self->plan.restores_first;
    result->restores_last = self->plan.restores_last;
    result->jumped = self->kind.jump;
    result->fell_silent = self->trial.stalled;
    st_note_settings(&rank->launch, "the recording", log_of(self, &self->trial), "the replay",
                     &result->notes);
    explain_trouble(self);
    keep_ranks(self);
    st_replay_focus(result, self->request->has_rank ? self->request->rank : rank->number);
    count_work(result, &result->log, self->request->first);
    note_unobserved(result, &result->log);
}

static void announce(const replayer *self)
{
    const st_request *request = self->request;
    char *command = st_command_line(&self->plan.ranks.items[0].launch, request->options.command);
    st_short who = {""};
    if (self->plan.is_alone)
        snprintf(who.text, sizeof who.text, " as rank %" PRId64 " alone", request->rank);
    if (request->first == request->last)
        st_say("replaying step %" PRId64 " of %s%s: %s", request->last, self->trace->store.shown, who.text,
               command);
    else
        st_say("replaying steps %" PRId64 " to %" PRId64 " of %s%s: %s", request->first, request->last,
               self->trace->store.shown, who.text, command);
    double seconds = self->plan.seconds - (self->kind.jump ? self->plan.seconds_before : 0);
    if (seconds > 30 || !self->kind.jump)
        st_say("running from step %" PRId64 " takes about %s", self->kind.jump ? self->plan.start : 0,
               st_show_duration(seconds).text);
    free(command);
    char *secret = request->options.command ? NULL : st_missing_secret(&self->plan.ranks.items[0].launch);
    if (secret)
        st_say("the job was started with the secret in %s, which is not set here. Next: set it if the job "
               "needs it",
               secret);
    free(secret);
}

bool st_replay_run(st_replay *replay, st_trace *trace, const st_request *request, st_error *error)
{
    *replay = (st_replay){0};
    replayer self = {
        .result = replay,
        .trace = trace,
        .request = request,
        .kind = {.hashed = true,
                 .jump = !request->options.no_jump,
                 .deterministic = st_trace_figure(&trace->run, "deterministic", 0) != 0},
    };
    bool ran = st_plan_make(&self.plan, trace, request, &replay->notes, error);
    if (self.plan.is_gathered)
        self.kind.jump = self.plan.gathering.jumped;
    if (ran && !request->once)
        announce(&self);
    ran = ran && run(&self, &self.trial, self.kind, error) && judge(&self, error) && fall_back(&self, error);
    if (ran)
        conclude(&self);
    ran = ran && (!self.plan.is_alone || st_alone_conclude(replay, &self.plan, trace, request, error));
    st_trial_free(&self.trial);
    st_plan_free(&self.plan);
    return ran;
}

void st_replay_free(st_replay *replay)
{
    for (size_t i = 0; i < replay->ranks.count; i++) {
        st_log_free(&replay->ranks.items[i].log);
        st_strings_free(&replay->ranks.items[i].output);
    }
    free(replay->ranks.items);
    for (size_t i = 0; i < replay->payloads.count; i++)
        st_unmap(replay->payloads.items[i]);
    free(replay->payloads.items);
    free(replay->next);
    st_log_free(&replay->varying_log);
    st_strings_free(&replay->notes);
    st_strings_free(&replay->resynced);
    *replay = (st_replay){0};
}
