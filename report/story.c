#include "report/story.h"

#include "base/text.h"
#include "bisect/diff.h"
#include "bisect/search.h"
#include "store/cursor.h"

#include <stdlib.h>

static void drop_verdict(st_saved *saved)
{
    st_saved_free(saved);
    *saved = (st_saved){0};
}

static void tell_of_one(st_verdict *verdict, const st_outcome *outcome)
{
    const st_symptom *seen = &outcome->symptom;
    verdict->conclusion = seen->kind ? ST_FOUND : ST_CLEAN;
    verdict->reason = st_format("the records show no failure, and no loss or state that is not finite");
    if (seen->kind)
        verdict->symptom = st_symptom_copy(seen);
    st_verdict_copy_notes(verdict, &outcome->notes);
    for (size_t i = 0; i < outcome->waits.count; i++)
        ST_ADD(verdict->waits, st_format("%s", outcome->waits.items[i]));
}

static bool tell_of_two(st_saved *saved, st_trace *good, st_trace *bad, st_error *error)
{
    st_difference difference = {0};
    bool bad_failed;
    bool read = st_diff(&saved->verdict, &difference, good, bad, &bad_failed, error);
    st_difference_free(&difference);
    saved->good_name = st_format("%s", good->store.shown);
    return read;
}

static bool tell_from_records(st_story *story, st_trace *good, st_error *error)
{
    st_verdict *verdict = &story->saved.verdict;
    if (!good)
        tell_of_one(verdict, &story->outcome);
    else if (!tell_of_two(&story->saved, good, story->trace, error))
        return false;
    char *other = good ? st_trace_arguments(good) : NULL;
    char *own = st_trace_arguments(story->trace);
    free(verdict->next);
    verdict->next = st_format("steptrace bisect %s%s%s", good ? other : "", good ? " " : "", own);
    free(other);
    free(own);
    return true;
}

static bool read_verdict(st_story *story, st_trace *good, st_error *error)
{
    st_saved *saved = &story->saved;
    if (!st_verdict_load(saved, story->trace, error))
        return false;
    bool is_of_others = good && (!saved->good_run || strcmp(saved->good_run, good->store.run) != 0);
    bool is_outdated = saved->is_early && !story->trace->running;
    if (is_of_others || is_outdated || !saved->exists)
        drop_verdict(saved);
    else if (saved->is_early)
        st_verdict_note(&saved->verdict,
                        st_format("The job is still running, and this verdict does not cover "
                                  "the steps since it was made."));
    if (!saved->exists && !tell_from_records(story, good, error))
        return false;
    if (is_outdated)
        st_verdict_note(&saved->verdict,
                        st_format("A verdict from before the trace was complete is left out."));
    return true;
}

static bool read_events(st_story *story, st_error *error)
{
    const st_finding *first =
        story->saved.verdict.findings.count ? story->saved.verdict.findings.items : NULL;
    int64_t step = story->curves.event_step;
    story->events = &story->stored_events;
    if (!first || !st_evidence_has_events(&first->evidence))
        return step < 0 || st_read_steps(story->trace, st_trace_rank(story->trace, story->focus.rank), step,
                                         step, &story->stored_events, error);
    story->events = &first->evidence.log;
    story->cause = first->evidence.cause ? &story->events->entries.items[first->evidence.cause - 1] : NULL;
    return true;
}

bool st_story_read(st_story *story, st_trace *trace, st_trace *good, st_error *error)
{
    *story = (st_story){.trace = trace};
    if (!st_outcome_read(&story->outcome, trace, error) || !read_verdict(story, good, error))
        return false;
    story->focus = st_focus_of(&story->saved.verdict, &story->outcome);
    return (!good || story->saved.exists ||
            st_likeness_read(&story->saved.good, good, story->focus, error)) &&
           st_curves_read(&story->curves, trace, story->focus, error) && read_events(story, error);
}

void st_story_free(st_story *story)
{
    st_outcome_free(&story->outcome);
    st_saved_free(&story->saved);
    st_curves_free(&story->curves);
    st_log_free(&story->stored_events);
}
