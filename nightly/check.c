#include "nightly/check.h"

#include "bisect/saved.h"
#include "bisect/search.h"
#include "bisect/stored.h"
#include "nightly/baseline.h"
#include "nightly/limit.h"
#include "nightly/portable.h"
#include "nightly/worktree.h"
#include "replay/surroundings.h"
#include "store/baseline.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const st_check_order *order;
    st_check_result *result;
    st_ruling *ruling;
    st_trace good;
    char *events;
    st_checkout home;
    st_workshop workshop;
    st_run_order first; /* the later runs are variations of it */
    st_run run;
    st_visit *rebuilt;
} checker;

static bool read_baseline(checker *self, st_error *error)
{
    st_trace *good = &self->good;
    st_outcome outcome = {0};
    bool read =
        st_trace_open(good, self->order->good, error) && st_outcome_read(&outcome, good, error) &&
        st_trace_has_all_ranks(good, error) &&
        (outcome.steps ||
         st_fail(error, "%s has no finished step to compare with. Next: steptrace baseline -o DIR -- CMD",
                 good->store.shown));
    char *commit = st_trace_setting(good, "commit");
    snprintf(self->result->commit.id, sizeof self->result->commit.id, "%s", commit ? commit : "");
    free(commit);
    self->result->is_dirty = st_trace_figure(&good->run, "dirty", 0);
    self->result->is_deterministic = st_trace_figure(&good->run, "deterministic", 0);
    /* Hashing changes the rounding of a few operators, so both runs hash the same steps. */
    self->events = st_trace_setting(good, "events");
    self->first = (st_run_order){
        .options = {self->order->command, self->events, .hang_timeout = self->order->hang_timeout,
                    .deterministic = self->result->is_deterministic,
                    .launch_ring = st_trace_figure(&good->run, "launch_ring", 0)},
        .checkout = &self->home,
        .name = "the new run",
        .path = self->order->output,
        .reference = good,
        .steps = outcome.steps,
        .should_end = st_trace_figure(&good->run, "whole", outcome.status == ST_FINISHED),
        .goes_on = self->order->accepts,
        .goes_to = st_trace_figure(&good->run, "step_limit", 0),
    };
    st_outcome_free(&outcome);
    return read;
}

/* All that can be refused is refused before the job runs. */
static bool prepare(checker *self, st_error *error)
{
    const st_check_order *order = self->order;
    if (!read_baseline(self, error) || !st_checkout_find(&self->home, order->good, error) ||
        (order->accepts && !st_baseline_may_write(order->good, true, error)))
        return false;
    return !order->rebuilds || !self->result->commit.id[0] ||
           st_workshop_open(&self->workshop, &self->home, (char *const[]){NULL}, order->build, order->links,
                            error);
}

static st_run_order up_to_the_parting(const checker *self, const char *name, st_trace *reference)
{
    return (st_run_order){self->first.options,
                          &self->home,
                          .name = name,
                          .reference = reference,
                          .steps = self->run.difference.first.place.step + 1,
                          .is_quiet = !self->order->replay.verbose};
}

static bool run_again(checker *self, bool *repeats, st_error *error)
{
    st_run second;
    st_run_order order = up_to_the_parting(self, "a second run", &self->run.trace);
    st_say("step %" PRId64 " differs; running the job again, to see whether it is deterministic",
           order.steps - 1);
    bool ran = st_run_job(&second, &order, error);
    *repeats = ran && st_ruling_confirm(self->ruling, &self->run, &second, &self->order->replay);
    st_run_free(&second);
    return ran;
}

/* The baseline's own command. The present one supplies the words that it could not keep. */
static st_strings old_command(const checker *self)
{
    st_strings words = st_recorded_command(&self->good.run);
    char *const *given = self->order->command;
    st_strings portable = st_portable_command(self->home.root, self->home.directory, given);
    for (size_t i = 0, count = portable.count - 1; words.items[i]; i++) {
        for (size_t j = 0; j < count && strstr(words.items[i], "..."); j++) {
            if (strcmp(words.items[i], portable.items[(i + j) % count]) == 0) {
                free(words.items[i]);
                words.items[i] = st_format("%s", given[(i + j) % count]);
                break;
            }
        }
    }
    st_strings_free(&portable);
    return words;
}

static void run_old_commit(checker *self)
{
    st_commit commit;
    st_error error = {0};
    st_strings command = old_command(self);
    st_run_order order = up_to_the_parting(self, "the baseline's commit", &self->good);
    order.options.command = command.items;
    char *line = st_command_line(NULL, command.items);
    st_say("rebuilding the baseline in a worktree of commit %.12s: %s", self->result->commit.id, line);
    if (!st_commit_find(&commit, self->home.root, self->result->commit.id, &error) ||
        !st_visit_commit(&self->rebuilt, &self->workshop, &commit, order, &error)) {
        st_verdict_note(&self->ruling->verdict, st_format("The baseline was not rebuilt: %s.", error.text));
        st_visit_free(self->rebuilt);
        self->rebuilt = NULL;
    }
    free(line);
    st_strings_free(&command);
}

/* Sets `was_rebuilt` if the old commit still gives the baseline's results. True if it gives others, although
 * its code is the baseline's. */
static bool rebuild(checker *self)
{
    run_old_commit(self);
    if (!self->rebuilt)
        return false;
    st_run *run = &self->rebuilt->run;
    st_changes changes = {0};
    self->result->was_rebuilt = run->standing == ST_RUN_AGREES;
    bool has_moved = run->standing == ST_RUN_PARTS && !self->result->is_dirty &&
                     st_changes_find(&changes, &self->good, run, &(st_error){0}) && !changes.in_sources;
    char *lacks = st_untracked_note(&self->workshop.untracked);
    has_moved &= !lacks || self->ruling->changes.environment.count;
    if (!self->result->was_rebuilt && !has_moved) {
        char *how = run->standing == ST_RUN_PARTS
                        ? st_format("gives other results, as it lacks what was not committed")
                        : st_describe_visit(self->rebuilt);
        st_verdict_note(&self->ruling->verdict, st_format("The baseline was not rebuilt: its commit %s.%s%s",
                                                          how, lacks ? " " : "", lacks ? lacks : ""));
        free(how);
    }
    free(lacks);
    st_changes_free(&changes);
    return has_moved;
}

/* It ends up in summaries that are kept. */
static void suggest(checker *self, const char *option)
{
    char *head = st_quote((const char *[]){"steptrace", "check", self->order->good, option, "--", NULL});
    char *command = st_quote((const char *const *)self->order->command);
    st_ruling_suggest(self->ruling, st_format("%s %s", head,
                                              st_command_is_private(self->order->command) ? "CMD" : command));
    free(head);
    free(command);
}

static void find_cause(checker *self, bool has_events)
{
    const st_changes *changes = &self->ruling->changes;
    bool may_rebuild =
        self->order->rebuilds && self->result->commit.id[0] && (changes->environment.count || !has_events);
    if (may_rebuild && rebuild(self))
        st_rule(self->ruling, ST_CAUSE_ENVIRONMENT,
                st_format("the environment changed: the baseline's own commit no longer gives its results"));
    else if (changes->environment.count && !self->result->was_rebuilt)
        st_rule(self->ruling, ST_CAUSE_ENVIRONMENT,
                st_format("the environment changed%s",
                          changes->code.count ? ", and so did the code: either may have changed the result"
                                              : ", and the result with it"));
    else
        st_rule(self->ruling, ST_CAUSE_CODE, NULL);
    if (self->ruling->cause == ST_CAUSE_CODE && !st_changes_point_to_code(changes))
        st_verdict_note(
            &self->ruling->verdict,
            st_format("Two runs gave the new result, but no argument or source file is known to differ. "
                      "Look at the job's configuration, data, compiled code and variables."));
}

static void explain_parting(checker *self)
{
    st_ruling *ruling = self->ruling;
    const st_replay_options *options = &self->order->replay;
    bool has_events = st_has_stored_events(&self->good, self->run.difference.first.place.step);
    find_cause(self, has_events);
    if (self->result->was_rebuilt)
        st_ruling_bisect(ruling, st_bisect_two, &self->rebuilt->run.trace, &self->run.trace, options);
    else if (has_events || st_trace_is_baseline(&self->good))
        st_ruling_bisect(ruling, st_bisect_stored, &self->good, &self->run.trace, options);
    else
        st_ruling_bisect(ruling, st_bisect_two, &self->good, &self->run.trace, options);
    bool is_open = !has_events || (ruling->cause == ST_CAUSE_ENVIRONMENT && ruling->changes.code.count);
    if (is_open && self->result->commit.id[0] && !self->order->rebuilds)
        suggest(self, "--rebuild");
    else if (st_trace_is_baseline(&self->good) && ruling->cause == ST_CAUSE_ENVIRONMENT)
        suggest(self, "--accept");
    else if (!self->order->output &&
             (has_events || self->result->commit.id[0] || !st_trace_is_baseline(&self->good)))
        suggest(self, "--output=new-run");
}

static bool judge(checker *self, st_error *error)
{
    st_run *run = &self->run;
    st_ruling *ruling = self->ruling;
    if (!st_ruling_begin(ruling, &self->good, run, error))
        return false;
    if (run->standing == ST_RUN_AGREES) {
        st_rule(ruling, ST_CAUSE_NONE,
                st_format("inputs, losses and state agree bit for bit with %s in all its %" PRId64 " steps",
                          self->good.store.shown, run->steps));
        return true;
    }
    bool repeats = false;
    if (run->standing != ST_RUN_PARTS)
        st_rule_on_end(ruling, run, "the job", st_describe_run_end(run));
    else if (!run_again(self, &repeats, error))
        return false;
    if (run->standing == ST_RUN_FAILS && run->outcome.status != ST_FINISHED)
        st_ruling_bisect(ruling, NULL, &self->good, &run->trace, &self->order->replay);
    if (repeats)
        explain_parting(self);
    else if (!self->order->output || run->standing == ST_RUN_PARTS)
        st_ruling_suggest(ruling, NULL); /* it would name a trace that is gone */
    return true;
}

static bool accept_run(checker *self, st_error *error)
{
    st_ruling *ruling = self->ruling;
    st_baseline_result written = {0};
    if (st_limit_is_reached())
        st_rule(ruling, ST_CAUSE_TIME_LIMIT,
                st_format("the time limit was reached before the run could be accepted"));
    else if ((ruling->cause <= ST_CAUSE_FAILURE || ruling->cause == ST_CAUSE_ENVIRONMENT) &&
             !st_baseline_write(&written, &self->run, self->first.goes_to, self->order->good, true, error))
        return false;
    self->result->was_accepted = written.bytes > 0;
    if (written.refusal && ruling->cause == ST_CAUSE_NONE)
        st_rule(ruling, ST_CAUSE_FAILURE, st_format("the job %s", written.refusal));
    if (self->result->was_accepted)
        st_ruling_suggest(ruling, NULL);
    st_verdict_note(&ruling->verdict,
                    self->result->was_accepted
                        ? st_format("Accepted: %s now holds this run's %" PRId64 " steps.", self->order->good,
                                    written.steps)
                        : st_format("Not accepted%s%s. %s is as it was.", written.refusal ? ": the job " : "",
                                    written.refusal ? written.refusal : "", self->order->good));
    free(written.refusal);
    return true;
}

static void conclude(checker *self)
{
    st_verdict *verdict = &self->ruling->verdict;
    if (self->order->output)
        st_verdict_save(verdict, &self->run.trace, &self->good);
    if (self->rebuilt)
        st_verdict_to_root(verdict, self->rebuilt->run.checkout.root, NULL);
    st_verdict_to_root(verdict, self->home.root, self->run.directory);
    if (self->ruling->cause != ST_CAUSE_CODE)
        return;
    char *place = st_describe_place(verdict);
    st_rule(self->ruling, ST_CAUSE_CODE,
            st_format("%s: %s",
                      st_changes_point_to_code(&self->ruling->changes) ? "the code changed the result"
                                                                       : "the result changed",
                      place));
    free(place);
}

bool st_check_job(st_check_result *result, const st_check_order *order, st_error *error)
{
    checker self = {order, result, .ruling = &result->ruling};
    bool done = prepare(&self, error) && st_run_job(&self.run, &self.first, error) && judge(&self, error) &&
                (!order->accepts || accept_run(&self, error));
    if (done)
        conclude(&self);
    st_visit_free(self.rebuilt);
    st_run_free(&self.run);
    st_untracked_free(&self.workshop.untracked);
    st_trace_close(&self.good);
    free(self.events);
    return done;
}
