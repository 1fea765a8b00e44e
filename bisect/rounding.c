#include "bisect/rounding.h"

#include "base/value.h"
#include "bisect/align.h"
#include "bisect/gauge.h"
#include "store/cursor.h"

#include <math.h>
#include <stdlib.h>

/* In units of rounding error. docs/rounding.md has what sound kernels reach. */
static const double error_limit = 32;
static const double bias_limit = 4;
static const double bias_limit_beside_twin = 1.25; /* one rounding of a shared factor gives up to 1 */
static const double times_twin = 8;
static const double boundless = 1e29;
/* For the level between a recording and its replay. */
static const double most_roundoffs = 200;
static const double highest_level = 2e-3;

static bool is_wrong(const st_gauge *gauge)
{
    return gauge->error > error_limit || gauge->bias > bias_limit;
}

static bool stands_out(const st_gauge *gauge, const st_gauge *twin)
{
    if (!twin->is_judged)
        return is_wrong(gauge);
    return gauge->error > fmax(error_limit, times_twin * twin->error) ||
           gauge->bias > fmax(bias_limit_beside_twin, times_twin * twin->bias) ||
           (is_wrong(gauge) && twin->error < error_limit / times_twin &&
            twin->bias < bias_limit / times_twin);
}

static char *summarise(const st_gauge *gauge, const char *where)
{
    if (gauge->error > boundless)
        return st_format("in %s its %s is not finite, although the fp64 result is", where, gauge->output);
    bool is_bias = gauge->error <= error_limit;
    return st_format("in %s its %s is %s by %.3g units of rounding error from the fp64 result (%.2g%%)",
                     where, gauge->output, is_bias ? "biased" : "off", is_bias ? gauge->bias : gauge->error,
                     100 * gauge->relative);
}

static st_finding accuse(const st_gauge gauges[ST_SIDES], int side, const st_examinee sides[ST_SIDES])
{
    const st_gauge *own = &gauges[side];
    const st_gauge *twin = &gauges[!side];
    st_finding finding = st_finding_at("compute", own->log, own->entry, summarise(own, sides[side].name));
    if (twin->is_judged)
        ST_ADD(finding.details, st_format("in %s the error is %.3g units, and the bias %.2g",
                                          sides[!side].name, twin->error, twin->bias));
    return finding;
}

static void count(st_rounding *self, const st_gauge *gauge, bool is_listed)
{
    self->coarsest = fmax(self->coarsest, gauge->roundoff);
    self->judged += is_listed && gauge->is_judged;
    if (is_listed && gauge->unjudged && strcmp(gauge->unjudged, "integer results") != 0 &&
        self->unjudged++ == 0)
        self->first_unjudged =
            st_format("%.200s (%.80s)", st_log_text(gauge->log, gauge->entry->name), gauge->unjudged);
    if (gauge->is_judged && !is_wrong(gauge) && (!self->largest_at || gauge->error > self->largest)) {
        self->largest = gauge->error;
        free(self->largest_at);
        self->largest_at = st_describe_event(gauge->log, gauge->entry);
    }
}

/* Takes `finding` over. Events of one step are in order within a rank, and about so between ranks. */
static void keep_earlier(st_finding *kept, st_finding finding, int64_t rank)
{
    finding.rank = rank;
    bool is_earlier = finding.step != kept->step ? finding.step < kept->step : finding.event < kept->event;
    bool replaces = finding.kind && (!kept->kind || is_earlier);
    st_finding_free(replaces ? kept : &finding);
    *kept = replaces ? finding : *kept;
}

static void judge_pair(st_rounding *self, const st_examinee sides[ST_SIDES],
                       const st_entry *entries[ST_SIDES], int64_t rank)
{
    st_gauge gauges[ST_SIDES];
    for (int side = 0; side < ST_SIDES; side++) {
        gauges[side] = st_gauge_read(sides[side].log, entries[side]);
        count(self, &gauges[side], side == ST_BAD);
    }
    for (int side = ST_SIDES; side-- > 0;) {
        const st_gauge *own = &gauges[side];
        if (self->culprit.kind && own->entry && own->entry->step > self->culprit.step)
            continue;
        if (stands_out(own, &gauges[!side]) || (self->blames_both && is_wrong(own)))
            keep_earlier(&self->culprit, accuse(gauges, side, sides), rank);
        else if (is_wrong(own) && !self->shared_error && !stands_out(&gauges[!side], own))
            self->shared_error = st_describe_event(own->log, own->entry);
    }
    st_gauge_free(&gauges[ST_GOOD]);
    st_gauge_free(&gauges[ST_BAD]);
}

static bool are_apart(const st_rounding *self, const st_log *good, const st_log *bad, const size_t *twins)
{
    size_t results = 0;
    size_t apart = 0;
    ST_EACH_ENTRY (entry, bad) {
        size_t twin = twins[st_log_index(bad, entry)];
        st_gauge own = {.log = bad, .entry = entry};
        st_gauge other = {.log = good, .entry = twin == ST_NONE ? NULL : &good->entries.items[twin]};
        ST_EACH_VALUE (value, bad, entry) {
            if (!other.entry || value->role != STEPTRACE_WRITE || !st_value_roundoff(bad, value))
                continue;
            results++;
            apart += !st_rounding_explains(self, st_operand_distance(&own, value, &other).in_norm);
        }
    }
    return apart * 4 > results;
}

void st_rounding_judge(st_rounding *rounding, const st_examinee sides[ST_SIDES], int64_t rank)
{
    const st_log *good = sides[ST_GOOD].log;
    const st_log *bad = sides[ST_BAD].log;
    size_t *twins[ST_SIDES] = {st_allocate(good->entries.count, sizeof(size_t)),
                               st_allocate(bad->entries.count, sizeof(size_t))};
    st_align_events(good, bad, twins[ST_GOOD], twins[ST_BAD]);
    st_align_edited(good, bad, twins[ST_GOOD], twins[ST_BAD]);
    ST_EACH_ENTRY (entry, bad) {
        size_t twin = twins[ST_BAD][st_log_index(bad, entry)];
        if (st_entry_is_work(entry))
            judge_pair(rounding, sides,
                       (const st_entry *[]){twin == ST_NONE ? NULL : &good->entries.items[twin], entry},
                       rank);
    }
    ST_EACH_ENTRY (entry, good)
        if (st_entry_is_work(entry) && twins[ST_GOOD][st_log_index(good, entry)] == ST_NONE)
            judge_pair(rounding, sides, (const st_entry *[]){entry, NULL}, rank);
    rounding->ends_apart |= are_apart(rounding, good, bad, twins[ST_BAD]);
    st_finding culprit = {0};
    st_finding doubt = {0};
    st_find_leap(sides, twins, &culprit, &doubt);
    keep_earlier(&rounding->culprit, culprit, rank);
    keep_earlier(&rounding->doubt, doubt, rank);
    free(twins[ST_GOOD]);
    free(twins[ST_BAD]);
}

static void add_notes(const st_rounding *self, st_verdict *verdict)
{
    if (self->culprit.kind && self->largest_at)
        st_verdict_note(verdict, st_format("The largest error of a sound operator is %.2g units, in %s.",
                                           self->largest, self->largest_at));
    if (self->unjudged)
        st_verdict_note(verdict, st_format("Without an fp64 result: %zu events. The first is %s.",
                                           self->unjudged, self->first_unjudged));
    if (self->shared_error)
        st_verdict_note(verdict, st_format("Far from its fp64 result in both runs alike: %s. Next: steptrace "
                                           "replay --rounding",
                                           self->shared_error));
}

void st_rounding_conclude(st_rounding *rounding, st_verdict *verdict, const char *scope)
{
    add_notes(rounding, verdict);
    st_finding *finding = rounding->culprit.kind ? &rounding->culprit : &rounding->doubt;
    if (finding->kind) {
        st_verdict_insert(verdict, 0, *finding);
        verdict->conclusion = ST_FOUND;
        *finding = (st_finding){0};
        if (finding == &rounding->doubt)
            st_verdict_give_up(
                verdict,
                st_format("the difference grows at an event, but no fp64 result shows that it is wrong"));
    } else if (!rounding->largest_at) {
        st_verdict_give_up(verdict, st_format("no operator of %s has an fp64 result", scope));
    } else {
        verdict->conclusion = ST_CLEAN;
        free(verdict->reason);
        verdict->reason =
            st_format("any differences are rounding only: among %zu operators of %s, the largest "
                      "error against fp64 is %.2g units (the limit is %g), in %s",
                      rounding->judged, scope, rounding->largest, error_limit, rounding->largest_at);
    }
}

void st_rounding_free(st_rounding *rounding)
{
    free(rounding->largest_at);
    free(rounding->first_unjudged);
    free(rounding->shared_error);
    st_finding_free(&rounding->culprit);
    st_finding_free(&rounding->doubt);
}

bool st_rounding_explains(const st_rounding *rounding, double level)
{
    return level <= fmin(most_roundoffs * rounding->coarsest, highest_level);
}

size_t st_list_differences(st_verdict *verdict, const st_log *before, const char *before_name,
                           const st_log *after, const char *after_name)
{
    const st_entry *first = st_find_entry(before, -1, STEPTRACE_SETTINGS);
    const st_entry *second = st_find_entry(after, -1, STEPTRACE_SETTINGS);
    if (!first)
        return 0;
    ST_EACH_VALUE (value, before, first) {
        const char *name = st_log_text(before, value->name);
        const st_value *twin = st_value_find(after, second, STEPTRACE_SETTING, name);
        char *was = value->role == STEPTRACE_SETTING ? st_value_bytes(before, value) : NULL;
        char *is = st_value_bytes(after, twin);
        if (was && is && strcmp(was, is) != 0)
            ST_ADD(verdict->differences,
                   st_format("%s: %s in %s, %s in %s.", name, was, before_name, is, after_name));
        free(was);
        free(is);
    }
    return verdict->differences.count;
}
