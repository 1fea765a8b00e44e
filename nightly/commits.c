#include "nightly/commits.h"

#include "base/progress.h"
#include "bisect/search.h"
#include "nightly/bisector.h"
#include "nightly/limit.h"
#include "nightly/portable.h"
#include "nightly/worktree.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_CANDIDATES = 100
};

typedef struct {
    const st_commits_order *order;
    st_commits_result *result;
    st_ruling *ruling;
    st_checkout home;
    st_workshop workshop;
    st_bisector bisector;
    st_run_order trial;   /* how far a commit has to run, against the good one */
    st_visit *good, *bad; /* the latter is the oldest bad commit so far */
} searcher;

static st_short name_of(const st_commit *commit)
{
    st_short name;
    snprintf(name.text, sizeof name.text, "commit %.12s", commit->id);
    return name;
}

static void add_named(const searcher *self, st_named_commits *list, const char *id, char *why)
{
    st_named_commit named = {.why = why};
    st_strings lines = {0};
    snprintf(named.commit.id, sizeof named.commit.id, "%s", id);
    ST_GIT(self->home.root, &lines, &(st_error){0}, "log", "-1", "--no-show-signature", "--format=%s", id,
           "--");
    named.subject = st_format("%s", lines.count ? lines.items[0] : "");
    ST_ADD(*list, named);
    st_strings_free(&lines);
}

static char *describe_trial(const searcher *self, const st_visit *visited, const st_trace *reference)
{
    const st_run *run = &visited->run;
    bool is_repeat = reference && (reference != &self->good->run.trace ||
                                   strcmp(run->checkout.commit.id, self->result->good.id) == 0);
    const char *other = is_repeat ? "its first run" : "the good commit";
    if (run->standing == ST_RUN_PARTS)
        return st_format("differs from %s at step %" PRId64, other, run->difference.first.place.step);
    if (run->standing != ST_RUN_AGREES)
        return st_describe_visit(visited);
    return reference ? st_format("agrees with %s in %" PRId64 " steps", other, run->steps)
                     : st_format("ran %" PRId64 " steps", run->steps);
}

static bool visit(searcher *self, st_visit **visited, const st_commit *commit, st_run_order order,
                  st_error *error)
{
    st_short name = name_of(commit);
    order.name = name.text;
    self->result->runs++;
    bool ran = st_visit_commit(visited, &self->workshop, commit, order, error);
    char *how = describe_trial(self, *visited, order.reference);
    if (ran)
        st_say("%s %s", name.text, how);
    free(how);
    return ran;
}

static bool prepare(searcher *self, st_error *error)
{
    const st_commits_order *order = self->order;
    st_commits_result *result = self->result;
    if (!st_checkout_find(&self->home, NULL, error) ||
        !st_workshop_open(&self->workshop, &self->home, order->options.command, order->build, order->links,
                          error) ||
        !st_commit_find(&result->good, self->home.root, order->good, error) ||
        !st_commit_find(&result->bad, self->home.root, order->bad, error))
        return false;
    if (ST_GIT(self->home.root, NULL, error, "merge-base", "--is-ancestor", result->bad.id, result->good.id))
        return st_fail(
            error, "%s has no commit that %s lacks. Next: give the good commit first, and a later one second",
            order->bad, order->good);
    self->trial = (st_run_order){order->options, .steps = order->steps, .is_quiet = !order->replay.verbose};
    return st_bisector_open(&self->bisector, self->home.root, &result->good, &result->bad, error);
}

static void rule_on_end(searcher *self, const st_visit *visited, const char *subject)
{
    st_rule_on_end(self->ruling, &visited->run, subject, st_describe_visit(visited));
    if (self->ruling->cause == ST_CAUSE_FAILURE)
        st_rule(self->ruling, ST_CAUSE_NO_RUN, st_format("%s", self->ruling->verdict.reason));
}

static void rule_on_agreement(searcher *self)
{
    st_rule(self->ruling, ST_CAUSE_NONE,
            st_format("inputs, losses and state agree bit for bit at both commits in all %" PRId64 " steps",
                      self->bad->run.steps));
    if (!self->ruling->changes.in_sources && !self->order->build)
        st_verdict_note(
            &self->ruling->verdict,
            st_format("No source file that the job loaded differs between them. If it runs an installed or "
                      "compiled copy of the code, make that for each commit with --build."));
}

/* Sets `differ` if there is something to search for, and otherwise rules. */
static bool try_ends(searcher *self, bool *differ, st_error *error)
{
    if (!visit(self, &self->good, &self->result->good, self->trial, error))
        return false;
    st_run *good = &self->good->run;
    if (good->standing != ST_RUN_AGREES) {
        rule_on_end(self, self->good, "the good commit");
        return true;
    }
    self->trial.reference = &good->trace;
    self->trial.should_end = good->steps != self->order->steps;
    self->trial.steps = good->steps;
    if (!visit(self, &self->bad, &self->result->bad, self->trial, error) ||
        !st_ruling_begin(self->ruling, &good->trace, &self->bad->run, error))
        return false;
    const st_run *bad = &self->bad->run;
    *differ = bad->standing == ST_RUN_PARTS || bad->standing == ST_RUN_FAILS;
    if (bad->standing == ST_RUN_AGREES)
        rule_on_agreement(self);
    else if (!*differ)
        rule_on_end(self, self->bad, "the bad commit");
    int64_t step = bad->standing == ST_RUN_PARTS ? bad->difference.first.place.step : bad->steps;
    self->trial.should_end &= step >= good->steps;
    self->trial.steps = step < good->steps ? step + 1 : good->steps;
    return true;
}

/* In a fresh worktree, so that nothing is left over from the first run. */
static bool repeat(searcher *self, st_visit *first, bool *repeats, st_error *error)
{
    st_visit *second = NULL;
    st_run_order order = self->trial;
    order.reference = &first->run.trace;
    bool ran = visit(self, &second, &first->run.checkout.commit, order, error);
    bool has_failed = first->run.standing == ST_RUN_FAILS;
    *repeats = ran && (has_failed ? second->run.standing == ST_RUN_FAILS
                                  : st_ruling_confirm(self->ruling, &first->run, &second->run,
                                                      &self->order->replay));
    if (ran && has_failed && !*repeats)
        st_rule(self->ruling, st_limit_is_reached() ? ST_CAUSE_TIME_LIMIT : ST_CAUSE_NONDETERMINISM,
                st_format("%s failed once, but not in a second run", first->run.name.text));
    if (ran)
        st_verdict_to_root(&self->ruling->verdict, second->run.checkout.root, NULL);
    st_visit_free(second);
    return ran;
}

/* A commit that goes wrong in another way than the bad one says nothing about that way. */
static bool try_next(searcher *self, st_error *error)
{
    st_visit *visited = NULL;
    bool done = visit(self, &visited, &self->bisector.next, self->trial, error);
    st_standing standing = visited->run.standing;
    bool is_bad = standing == self->bad->run.standing;
    if (done && !st_limit_is_reached()) {
        if (!is_bad && standing != ST_RUN_AGREES)
            add_named(self, &self->result->skipped, self->bisector.next.id,
                      standing == ST_RUN_PARTS ? st_format("gives other results")
                                               : st_describe_visit(visited));
        done = st_bisector_answer(&self->bisector,
                                  is_bad                      ? "bad"
                                  : standing == ST_RUN_AGREES ? "good"
                                                              : "skip",
                                  error);
    }
    st_visit_free(is_bad ? self->bad : visited);
    self->bad = is_bad ? visited : self->bad;
    return done;
}

static bool narrow_down(searcher *self, st_error *error)
{
    st_bisector *bisector = &self->bisector;
    double turns = log2((double)bisector->candidates.count);
    st_progress progress;
    st_progress_begin(&progress, turns, "searching %zu commits", bisector->candidates.count);
    bool done = true;
    while (done && bisector->next.id[0] && !st_limit_is_reached()) {
        done = try_next(self, error);
        st_progress_update(&progress, turns - log2(fmax(1, (double)bisector->candidates.count)));
    }
    st_progress_end(&progress);
    size_t count = bisector->candidates.count;
    for (size_t i = count; done && i-- > 0 && count - i <= MOST_CANDIDATES;)
        add_named(self, &self->result->candidates, bisector->candidates.items[i], NULL);
    return done;
}

static bool explain(searcher *self, st_error *error)
{
    st_run *bad = &self->bad->run;
    st_ruling *ruling = self->ruling;
    size_t count = self->bisector.candidates.count;
    bool repeats = false;
    if (!st_ruling_begin(ruling, &self->good->run.trace, bad, error))
        return false;
    if (bad->standing == ST_RUN_FAILS)
        st_rule_on_end(ruling, bad, bad->name.text, st_describe_run_end(bad));
    else
        st_rule(ruling, ST_CAUSE_CODE, NULL);
    if (st_limit_is_reached())
        st_rule(ruling, ST_CAUSE_TIME_LIMIT,
                st_format("the time limit was reached with %zu candidates left", count));
    else if (!repeat(self, self->bad, &repeats, error))
        return false;
    if (repeats && (bad->standing == ST_RUN_PARTS || bad->outcome.status != ST_FINISHED))
        st_ruling_bisect(ruling, bad->standing == ST_RUN_PARTS ? st_bisect_two : NULL, &self->good->run.trace,
                         &bad->trace, &self->order->replay);
    if (repeats && count != 1)
        st_rule(ruling, ST_CAUSE_UNKNOWN,
                count ? st_format("the change is in one of %zu commits, since skipped ones hide which", count)
                      : st_format("%s, where the two branches part, differs already: the change is on the "
                                  "good commit's side",
                                  bad->name.text));
    return true;
}

static void conclude(searcher *self)
{
    st_ruling *ruling = self->ruling;
    st_verdict *verdict = &ruling->verdict;
    const st_run *good = &self->good->run;
    const st_run *last = self->bad && !self->bad->trouble ? &self->bad->run : good;
    st_verdict_to_root(verdict, good->checkout.root, NULL);
    st_verdict_to_root(verdict, last->checkout.root, last->directory);
    char *lacks = st_untracked_note(&self->workshop.untracked);
    if (lacks)
        st_verdict_note(verdict, lacks);
    st_ruling_suggest(ruling, verdict->conclusion == ST_FOUND
                                  ? st_format("git show %.12s", last->checkout.commit.id)
                                  : NULL);
    if (ruling->cause != ST_CAUSE_CODE)
        return;
    char *place = st_describe_place(verdict);
    st_rule(ruling, ST_CAUSE_CODE, st_format("%s changed %s", last->name.text, place));
    free(place);
}

bool st_search_commits(st_commits_result *result, const st_commits_order *order, st_error *error)
{
    searcher self = {order, result, .ruling = &result->ruling};
    bool differ = false;
    bool repeats = false;
    bool done = prepare(&self, error) && try_ends(&self, &differ, error) &&
                (!differ || repeat(&self, self.good, &repeats, error)) &&
                (!repeats || (narrow_down(&self, error) && explain(&self, error)));
    if (done)
        conclude(&self);
    st_visit_free(self.good);
    st_visit_free(self.bad);
    st_bisector_close(&self.bisector);
    st_untracked_free(&self.workshop.untracked);
    return done;
}

static void free_named(st_named_commits *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].subject);
        free(list->items[i].why);
    }
    free(list->items);
}

void st_commits_result_free(st_commits_result *result)
{
    st_ruling_free(&result->ruling);
    free_named(&result->candidates);
    free_named(&result->skipped);
}
