#include "bisect/diff.h"

#include "bisect/damaged.h"
#include "bisect/rounding.h"
#include "replay/surroundings.h"
#include "store/cursor.h"
#include "store/damage.h"

#include <inttypes.h>
#include <stdlib.h>

static bool note_settings(st_verdict *verdict, st_trace *good, st_trace *bad, st_error *error)
{
    st_log launches[ST_SIDES] = {0};
    bool read = st_read_steps(good, good->ranks.items, 0, 0, &launches[ST_GOOD], error) &&
                st_read_steps(bad, bad->ranks.items, 0, 0, &launches[ST_BAD], error);
    st_list_differences(verdict, &launches[ST_GOOD], good->store.shown, &launches[ST_BAD], bad->store.shown);
    st_note_settings(&launches[ST_GOOD], good->store.shown, &launches[ST_BAD], bad->store.shown,
                     &verdict->notes);
    st_log_free(&launches[ST_GOOD]);
    st_log_free(&launches[ST_BAD]);
    return read;
}

static char *describe_parting(const st_parting *parting)
{
    bool is_loss = parting->role == STEPTRACE_LOSS;
    return st_format("%s%s%s differs at %s: %s", is_loss ? "the " : st_role_name(parting->role),
                     is_loss ? "" : " ", parting->name, st_point_name(parting->point), parting->description);
}

static void report_difference(st_verdict *verdict, const st_difference *difference)
{
    for (size_t i = 0; i < difference->context.count; i++) {
        const st_parting *parting = &difference->context.items[i];
        char *text = describe_parting(parting);
        st_verdict_note(verdict,
                        st_format("From step %" PRId64 ", %s (%s:%d).", parting->place.step, text,
                                  parting->source.file ? parting->source.file : "", parting->source.line));
        free(text);
    }
    if (difference->event)
        st_verdict_note(verdict, st_format("The first stored event that differs is %s.", difference->event));
    const st_parting *first = &difference->first;
    if (difference->count) {
        verdict->symptom = (st_symptom){
            "divergence", first->place.step, difference->rank, describe_parting(first), {0}, NULL};
        verdict->conclusion = ST_FOUND;
    }
}

static bool has_same_ranks(const st_trace *good, const st_trace *bad)
{
    for (size_t i = 0; i < bad->ranks.count; i++)
        if (!st_trace_rank(good, bad->ranks.items[i].number))
            return false;
    return good->ranks.count == bad->ranks.count;
}

/* A difference reaches the other ranks with the update, if not before. */
static bool is_earlier(const st_difference *a, const st_difference *b)
{
    if (!a->count || !b->count)
        return a->count || (!b->count && a->steps < b->steps);
    const st_parting *own = &a->first;
    const st_parting *other = &b->first;
    return own->place.step != other->place.step ? own->place.step < other->place.step
                                                : own->point < other->point;
}

static bool compare_ranks(st_difference *earliest, st_trace *good, st_trace *bad, st_error *error)
{
    for (size_t i = 0; i < bad->ranks.count; i++) {
        st_difference next;
        bool read = st_difference_find(&next, good, bad, bad->ranks.items[i].number, error);
        bool replaces = i == 0 || is_earlier(&next, earliest);
        st_difference_free(replaces ? earliest : &next);
        *earliest = replaces ? next : *earliest;
        if (!read && !(error->damage && (st_trace_first_gap(good) || st_trace_first_gap(bad))))
            return false;
        error->damage = false;
    }
    return true;
}

/* Damage may hide where the runs part, unless they do so before it. */
static bool precedes_damage(const st_difference *difference, const st_trace *trace, st_error *error)
{
    const st_damage *gap = st_trace_first_gap(trace);
    return !trace->damage.count ||
           (difference->count && (!gap || difference->first.place.step < gap->first)) ||
           st_refuse_damaged(trace, error);
}

static bool has_failed(const st_outcome *outcome)
{
    return outcome->status == ST_FAILED || outcome->status == ST_HUNG;
}

static bool has_dropped(const st_trace *good, const st_trace *bad, int64_t first, int64_t last)
{
    return st_trace_first_lacking(good, first, last, ST_KEPT_DIGESTS) >= 0 ||
           st_trace_first_lacking(bad, first, last, ST_KEPT_DIGESTS) >= 0;
}

/* Where the runs part is then unknown, so there is no difference to follow up. */
static void doubt_after_dropped(st_verdict *verdict, st_difference *difference, bool *bad_failed)
{
    st_verdict_give_up(verdict,
                       st_format("the runs differ at step %" PRId64 ", and may have parted in the steps "
                                 "before it, which the disk budget dropped",
                                 difference->first.place.step));
    difference->count = 0;
    *bad_failed = false;
}

static void judge_agreement(st_verdict *verdict, st_outcome *outcomes, int64_t steps, bool lacks_steps)
{
    st_outcome *good = &outcomes[ST_GOOD];
    st_outcome *bad = &outcomes[ST_BAD];
    if (has_failed(bad) && !has_failed(good)) {
        verdict->symptom = bad->symptom;
        bad->symptom = (st_symptom){0};
        verdict->conclusion = ST_FOUND;
    } else if (steps == 0) {
        st_verdict_give_up(verdict, st_format("the runs have no finished step in common"));
    } else if (lacks_steps) {
        st_verdict_give_up(verdict,
                           st_format("the runs agree in the %" PRId64 " steps that both have, but the "
                                     "disk budget dropped others",
                                     steps));
    } else if (good->steps != bad->steps) {
        st_verdict_give_up(verdict,
                           st_format("the runs agree in their first %" PRId64
                                     " steps, but the good one has %" PRId64 " and the bad one %" PRId64,
                                     steps, good->steps, bad->steps));
    } else {
        verdict->reason =
            st_format("inputs, losses and state agree bit for bit in all %" PRId64 " steps", steps);
    }
}

bool st_diff(st_verdict *verdict, st_difference *difference, st_trace *good, st_trace *bad, bool *bad_failed,
             st_error *error)
{
    st_outcome outcomes[ST_SIDES] = {0};
    bool read =
        st_outcome_read(&outcomes[ST_GOOD], good, error) && st_outcome_read(&outcomes[ST_BAD], bad, error);
    *bad_failed = has_failed(&outcomes[ST_BAD]);
    if (read && (!has_same_ranks(good, bad) || !bad->ranks.count)) {
        *bad_failed = false;
        st_verdict_give_up(verdict, st_format("the runs cannot be compared: %s has %zu ranks and %s has %zu",
                                              good->store.shown, good->ranks.count, bad->store.shown,
                                              bad->ranks.count));
    } else if (read) {
        read = note_settings(verdict, good, bad, error) && compare_ranks(difference, good, bad, error) &&
               precedes_damage(difference, good, error) && precedes_damage(difference, bad, error);
        report_difference(verdict, difference);
        if (read && !difference->count)
            judge_agreement(verdict, outcomes, difference->steps, has_dropped(good, bad, 0, INT64_MAX));
        else if (read &&
                 has_dropped(good, bad, difference->first.place.step - 1, difference->first.place.step - 1))
            doubt_after_dropped(verdict, difference, bad_failed);
    }
    st_outcome_free(&outcomes[ST_GOOD]);
    st_outcome_free(&outcomes[ST_BAD]);
    return read;
}
