#include "nightly/ruling.h"

#include "bisect/search.h"
#include "bisect/stored.h"
#include "nightly/limit.h"

#include <inttypes.h>
#include <stdlib.h>

const char *st_cause_name(st_ruled_cause cause)
{
    return (const char *[]){"none",        "code",         "failure",    "nondeterminism",
                            "environment", "does_not_run", "time_limit", "unknown"}[cause];
}

void st_ruling_free(st_ruling *ruling)
{
    st_verdict_free(&ruling->verdict);
    st_changes_free(&ruling->changes);
    *ruling = (st_ruling){0};
}

void st_rule(st_ruling *ruling, st_ruled_cause cause, char *reason)
{
    st_verdict_give_up(&ruling->verdict, reason);
    ruling->cause = cause;
    if (cause <= ST_CAUSE_FAILURE)
        ruling->verdict.conclusion = cause == ST_CAUSE_NONE ? ST_CLEAN : ST_FOUND;
}

void st_ruling_suggest(st_ruling *ruling, char *next)
{
    free(ruling->verdict.next);
    ruling->verdict.next = next;
}

/* The ruling's changes say the same as the notes on two runs' settings. */
static void take_notes(st_verdict *verdict, const st_strings *notes, const st_trace *good)
{
    char *between = st_format(" differs between %s and ", good->store.shown);
    char *in = st_format(" in %s, ", good->store.shown);
    for (size_t i = 0; i < notes->count; i++)
        if (!strstr(notes->items[i], between) && !strstr(notes->items[i], in))
            st_verdict_note(verdict, st_format("%s", notes->items[i]));
    free(between);
    free(in);
}

bool st_ruling_begin(st_ruling *ruling, st_trace *reference, st_run *run, st_error *error)
{
    st_ruling_free(ruling);
    ruling->steps = run->steps;
    if (run->standing == ST_RUN_PARTS) {
        ruling->verdict.symptom = st_symptom_copy(&run->verdict.symptom);
        st_verdict_insert(&ruling->verdict, 0, st_finding_of_parting(&run->difference, &run->trace));
        take_notes(&ruling->verdict, &run->verdict.notes, reference);
    }
    return st_changes_find(&ruling->changes, reference, run, error);
}

void st_rule_on_end(st_ruling *ruling, const st_run *run, const char *subject, char *how)
{
    static const st_ruled_cause causes[] = {
        [ST_RUN_FAILS] = ST_CAUSE_FAILURE,           [ST_RUN_NO_STEP] = ST_CAUSE_NO_RUN,
        [ST_RUN_OTHER_RANKS] = ST_CAUSE_ENVIRONMENT, [ST_RUN_HAS_GAP] = ST_CAUSE_UNKNOWN,
        [ST_RUN_CUT_OFF] = ST_CAUSE_TIME_LIMIT,
    };
    const st_outcome *outcome = &run->outcome;
    st_verdict *verdict = &ruling->verdict;
    st_symptom_free(&verdict->symptom);
    if (outcome->symptom.kind && outcome->status != ST_FINISHED && !run->was_stopped)
        verdict->symptom = st_symptom_copy(&outcome->symptom);
    else if (run->standing == ST_RUN_FAILS)
        verdict->symptom =
            (st_symptom){"exit", outcome->steps, outcome->first->rank,
                         .message = st_format("the job ended, with status 0, before this step")};
    if (!run->was_stopped)
        st_verdict_copy_notes(verdict, &outcome->notes);
    st_rule(ruling,
            st_limit_is_reached() && run->standing == ST_RUN_NO_STEP ? ST_CAUSE_TIME_LIMIT
                                                                     : causes[run->standing],
            st_format("%s %s", subject, how));
    free(how);
}

static void adopt(st_ruling *ruling, st_verdict *found, const st_trace *good)
{
    st_verdict own = ruling->verdict;
    st_strings notes = found->notes;
    found->notes = own.notes;
    own.notes = notes;
    take_notes(found, &notes, good);
    free(found->reason);
    found->reason = own.reason;
    found->conclusion = own.conclusion;
    own.reason = NULL;
    ruling->verdict = *found;
    *found = own;
}

void st_ruling_bisect(st_ruling *ruling, st_bisection *bisect, st_trace *good, st_trace *bad,
                      const st_replay_options *options)
{
    st_verdict found = {0};
    st_error error = {0};
    bool done = !st_limit_is_reached() && (bisect ? bisect(&found, good, bad, options, &error)
                                                  : st_bisect_one(&found, bad, options, &error));
    bool varies = done && bisect && found.varying;
    if (st_limit_is_reached()) {
        st_verdict_note(&ruling->verdict,
                        st_format("The time limit ended the search for the first bad event."));
    } else if (done && found.findings.count && (found.conclusion == ST_FOUND || varies)) {
        adopt(ruling, &found, good);
        if (varies && ruling->cause != ST_CAUSE_NONDETERMINISM)
            st_rule(ruling, ST_CAUSE_NONDETERMINISM,
                    st_format("this job is not deterministic: two replays of a step differ"));
    } else {
        st_verdict_note(&ruling->verdict, st_format("The replays name no event: %s.",
                                                    !done          ? error.text
                                                    : found.reason ? found.reason
                                                                   : "nothing in them decides"));
    }
    st_verdict_free(&found);
}

bool st_ruling_confirm(st_ruling *ruling, st_run *first, st_run *second, const st_replay_options *options)
{
    bool fails_alike = first->standing == ST_RUN_PARTS && first->outcome.steps == first->steps &&
                       second->standing == ST_RUN_FAILS && second->steps == first->steps;
    if (second->standing == ST_RUN_AGREES || fails_alike)
        return true;
    if (second->standing != ST_RUN_PARTS) {
        char *how = st_describe_run_end(second);
        st_rule(
            ruling, st_limit_is_reached() ? ST_CAUSE_TIME_LIMIT : ST_CAUSE_UNKNOWN,
            st_format(
                "the results differ, but a second run, which was to show that the job is deterministic, %s",
                how));
        free(how);
        return false;
    }
    st_rule(ruling, ST_CAUSE_NONDETERMINISM,
            st_format("this job is not deterministic: two runs of the same code part at step %" PRId64
                      ", rank %" PRId64,
                      second->difference.first.place.step, second->difference.rank));
    st_ruling_bisect(ruling, st_bisect_two, &first->trace, &second->trace, options);
    st_verdict_note(&ruling->verdict,
                    st_format("Seed every generator, and keep what one run writes, such as a "
                              "checkpoint, from reaching the next."));
    return false;
}

char *st_describe_place(const st_verdict *verdict)
{
    const st_symptom *symptom = &verdict->symptom;
    const st_finding *first =
        verdict->findings.count
            ? verdict->findings.items
            : &(st_finding){.step = symptom->step, .rank = symptom->rank, .source = symptom->source};
    const char *work = first->kernel ? first->kernel : first->op;
    char *rank = first->rank < 0 ? st_format("%s", "") : st_format(", rank %" PRId64, first->rank);
    char *line = first->source.file ? st_format(", %s:%d", first->source.file, first->source.line)
                                    : st_format("%s", "");
    char *place = st_format("step %" PRId64 "%s%s%.200s%s", first->step, rank, work ? ", " : "",
                            work ? work : "", line);
    free(rank);
    free(line);
    return place;
}
