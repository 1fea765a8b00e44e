/* Finds errors that an fp64 result cannot show: those of custom operators, of edits to the script, and of a
 * machine that measured nothing. There the distance between the two sides leaps. */
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/gauge.h"
#include "bisect/rounding.h"

#include <math.h>
#include <stdlib.h>

/* By how much a distance must exceed the noise that went in. An edit is evidence in itself. */
static const double leap_of_kernel = 64;
static const double leap_of_edit = 16;
static const double doubtful_leap = 4;
static const double doubtful_leap_of_kernel = 8;
static const double least_distance = 1e-4;
static const double least_distance_of_norms = 1e-3;
static const double hidden_by_norms = 16; /* how much more noise there may be than they show */
/* What is only cancellation, such as the gradient of a bias before a softmax, differs altogether. */
static const double unrelated = 0.1;

enum {
    RECENT = 8,
    FOLLOWED = 64,
    MOST_AVERAGED = 4096
};

/* What is known of a storage. */
typedef struct {
    double distance;
    const st_entry *lone_writer; /* its last writer, if the other side lacks that event */
} trail;

typedef struct {
    const st_log *log;
    const size_t *twins;
    size_t *own_twins; /* in its second replay */
    ST_ARRAY(trail) trails;
    st_map index;
    st_map others; /* the digests of the other side's values */
    size_t next;
} walker;

typedef struct {
    const st_examinee *sides;
    walker walkers[ST_SIDES];
    double recent[RECENT]; /* the last results' distances, since a mask can hide that of an input */
    size_t results;
    double on_host; /* the largest distance of a number that became a Python scalar */
    st_finding *culprit, *doubt;
} search;

static trail *trail_of(walker *self, const st_value *value)
{
    if (st_map_get(&self->index, value->storage) == ST_NONE) {
        st_need(st_map_set(&self->index, value->storage, self->trails.count));
        ST_ADD(self->trails, (trail){0});
    }
    return &self->trails.items[st_map_get(&self->index, value->storage)];
}

static double recent_noise(const search *self)
{
    double noise = 0;
    for (size_t i = 0; i < RECENT; i++)
        noise = fmax(noise, self->recent[i]);
    return noise;
}

/* Memory that no shared event has touched yet may be any distance from its twin. */
static double known_distance(walker *self, const st_value *value)
{
    if (st_map_get(&self->others, value->summary.digest.low) != ST_NONE)
        return 0;
    return st_map_get(&self->index, value->storage) == ST_NONE ? INFINITY : trail_of(self, value)->distance;
}

/* An event of one side alone passes on the distance of what it reads. */
static void pass_on(walker *self, const st_entry *entry)
{
    double distance = 0;
    ST_EACH_VALUE (value, self->log, entry) {
        if (value->role == STEPTRACE_READ)
            distance = fmax(distance, fmax(known_distance(self, value), st_value_roundoff(self->log, value)));
        if (value->flags & STEPTRACE_GENERATOR)
            distance = INFINITY;
    }
    bool moves_data =
        entry->flags & (STEPTRACE_ARRIVAL | STEPTRACE_UNWRITTEN) || st_flow_brings_in_data(self->log, entry);
    ST_EACH_VALUE (value, self->log, entry)
        if (value->role == STEPTRACE_WRITE)
            *trail_of(self, value) = (trail){distance, moves_data ? NULL : entry};
}

static void walk_to(walker *self, size_t end)
{
    for (; self->next < end; self->next++)
        if (st_entry_is_work(&self->log->entries.items[self->next]))
            pass_on(self, &self->log->entries.items[self->next]);
    self->next = end + 1;
}

static st_gauge gauge_at(const st_log *log, size_t index)
{
    return st_gauge_read(log, index == ST_NONE ? NULL : &log->entries.items[index]);
}

/* The largest distance among an event's results and those of its twin in another log. */
static double results_apart(const st_gauge *own, const st_log *other, size_t index)
{
    st_gauge twin = gauge_at(other, index);
    double distance = 0;
    ST_EACH_VALUE (value, own->log, own->entry)
        if (value->role == STEPTRACE_WRITE && st_value_roundoff(own->log, value))
            distance = fmax(distance, st_operand_distance(own, value, &twin).whole);
    st_gauge_free(&twin);
    return distance;
}

/* Whether a good part of what follows in the step is further apart than `noise`. */
static bool spreads(const search *self, const st_entry *from, double noise)
{
    const walker *bad = &self->walkers[ST_BAD];
    size_t seen = 0;
    size_t apart = 0;
    for (size_t at = st_log_index(bad->log, from) + 1; at < bad->log->entries.count && seen < FOLLOWED;
         at++) {
        const st_entry *entry = &bad->log->entries.items[at];
        if (!st_entry_is_work(entry) || entry->step != from->step || bad->twins[at] == ST_NONE)
            continue;
        st_gauge gauge = gauge_at(bad->log, at);
        st_gauge twin = gauge_at(self->walkers[ST_GOOD].log, bad->twins[at]);
        ST_EACH_VALUE (value, bad->log, entry) {
            bool counts = value->role == STEPTRACE_WRITE && st_value_roundoff(bad->log, value);
            double distance = counts ? st_operand_distance(&gauge, value, &twin).whole : 0;
            seen += distance > 0;
            apart += distance > doubtful_leap * noise;
        }
        st_gauge_free(&twin);
        st_gauge_free(&gauge);
    }
    return seen >= RECENT && apart * 4 >= seen;
}

typedef struct {
    const st_gauge *seen_at; /* in the bad log */
    const st_value *value;
    st_distance distance;
    double noise;
    bool is_edit, has_equal_inputs;
} leap;

/* How many times the noise it is. The roundings of a narrow type average out in a norm. */
static double height_of(const leap *found)
{
    double roundoff = st_value_roundoff(found->seen_at->log, found->value);
    double noise = fmax(found->noise, roundoff);
    st_tensor tensor = st_value_tensor(found->seen_at->log, found->value);
    double least = found->distance.is_sketched ? least_distance : least_distance_of_norms;
    noise *= found->distance.is_sketched || found->has_equal_inputs ? 1 : hidden_by_norms;
    double height = found->distance.broad < least ? 0 : found->distance.broad / noise;
    if (roundoff <= 0x1p-24 || noise > RECENT * roundoff || found->distance.in_norm < roundoff)
        return height;
    return fmax(height, found->distance.in_norm / noise *
                            sqrt(fmin((double)st_tensor_count(&tensor), MOST_AVERAGED)));
}

/* Where a leap is to be reported, or NULL if it is none or not the first. */
static st_finding *weigh(const search *self, const leap *found)
{
    double height = height_of(found);
    double needed = found->is_edit ? leap_of_edit : leap_of_kernel;
    double notable = found->is_edit                ? doubtful_leap
                     : found->distance.is_sketched ? doubtful_leap_of_kernel
                                                   : needed;
    if (self->culprit->kind || !(height > notable))
        return NULL;
    st_finding *doubt = self->doubt->kind ? NULL : self->doubt;
    /* Equal norms do not make equal inputs: an earlier kernel may have moved elements about. */
    if (!found->distance.is_sketched)
        return found->has_equal_inputs && found->seen_at->is_judged ? self->culprit : doubt;
    bool goes_on = spreads(self, found->seen_at->entry, found->noise);
    if (!goes_on && (found->distance.broad > unrelated || (!found->is_edit && height <= needed)))
        return NULL;
    return height > needed && (goes_on || found->is_edit) ? self->culprit : doubt;
}

static void report(st_finding *to, const st_log *log, const st_entry *entry, const leap *found, char *what)
{
    double distance = found->distance.whole;
    *to = st_finding_at("compute", log, entry, what);
    ST_ADD(to->details, st_format("the two sides are %.2g apart before it, and %.2g (%.2g%%) after",
                                  found->noise, distance, 100 * distance));
}

static const st_value *twin_of(const st_gauge gauges[ST_SIDES], const st_value *value)
{
    const st_gauge *bad = &gauges[ST_BAD];
    size_t position = (size_t)(value - bad->log->values.items) - bad->entry->first_value;
    return st_value_twin(gauges[ST_GOOD].log, gauges[ST_GOOD].entry, bad->log, value, position);
}

/* What an event of one side alone has done shows when a shared event reads it. */
static void check_read(search *self, const st_gauge gauges[ST_SIDES], const st_value *value,
                       st_distance distance)
{
    const st_value *twin = twin_of(gauges, value);
    if (!twin)
        return;
    trail *trails[ST_SIDES] = {trail_of(&self->walkers[ST_GOOD], twin),
                               trail_of(&self->walkers[ST_BAD], value)};
    ST_GIVEN(trails[ST_GOOD] && trails[ST_BAD]);
    int side = trails[ST_BAD]->lone_writer ? ST_BAD : ST_GOOD;
    double before = fmax(fmax(trails[ST_GOOD]->distance, trails[ST_BAD]->distance), self->on_host);
    leap found = {&gauges[ST_BAD], value, distance, fmax(before, recent_noise(self)), true, false};
    st_finding *to = trails[side]->lone_writer && isfinite(distance.whole) ? weigh(self, &found) : NULL;
    if (to)
        report(to, gauges[side].log, trails[side]->lone_writer, &found,
               st_format("runs only in %s, and changes the result by more than rounding does",
                         self->sides[side].name));
    for (side = 0; side < ST_SIDES; side++)
        trails[side]->distance = fmax(trails[side]->distance, distance.whole);
}

/* How far an event's results are from those of the same side's second replay. */
static double own_noise(const search *self, const st_gauge gauges[ST_SIDES])
{
    double noise = 0;
    for (int side = 0; side < ST_SIDES; side++) {
        const size_t *twins = self->walkers[side].own_twins;
        size_t twin = twins ? twins[st_log_index(gauges[side].log, gauges[side].entry)] : ST_NONE;
        if (self->sides[side].varies)
            noise =
                fmax(noise, twin == ST_NONE ? INFINITY
                                            : results_apart(&gauges[side], self->sides[side].again, twin));
    }
    return noise;
}

static void check_write(search *self, const st_gauge gauges[ST_SIDES], leap *found)
{
    const st_gauge *good = &gauges[ST_GOOD];
    const st_gauge *bad = &gauges[ST_BAD];
    const char *scalars[ST_SIDES] = {st_log_text(good->log, good->entry->detail),
                                     st_log_text(bad->log, bad->entry->detail)};
    found->is_edit = strcmp(scalars[ST_GOOD], scalars[ST_BAD]) != 0;
    if (!bad->note || st_flow_brings_in_data(bad->log, bad->entry) ||
        (good->is_judged && bad->is_judged && !found->is_edit))
        return;
    found->noise = fmax(found->noise, found->is_edit ? self->on_host : own_noise(self, gauges));
    found->noise *= fmax(1, bad->condition);
    st_finding *to = weigh(self, found);
    if (!to)
        return;
    report(to, bad->log, bad->entry, found,
           found->is_edit   ? st_format("is given other scalar arguments, which change its result")
           : bad->is_judged ? st_format("agrees with fp64 in %s, and gave another result in %s",
                                        self->sides[ST_BAD].name, self->sides[ST_GOOD].name)
                            : st_format("gives another result from inputs that differ only by rounding"));
    for (int side = 0; found->is_edit && side < ST_SIDES; side++)
        ST_ADD(to->details, st_format("in %s: %.300s", self->sides[side].name, scalars[side]));
}

static void compare_events(search *self, const st_gauge gauges[ST_SIDES])
{
    const st_gauge *bad = &gauges[ST_BAD];
    double noise = fmax(recent_noise(self), fmax(bad->roundoff, gauges[ST_GOOD].roundoff));
    double latest = -1;
    bool has_equal_inputs = true;
    ST_EACH_VALUE (value, bad->log, bad->entry) {
        st_distance distance = st_operand_distance(bad, value, &gauges[ST_GOOD]);
        if (value->role == STEPTRACE_READ) {
            check_read(self, gauges, value, distance);
            has_equal_inputs &= distance.is_sketched && distance.whole == 0;
            noise = fmax(noise, fmax(distance.whole, st_value_roundoff(bad->log, value)));
            self->on_host = fmax(self->on_host, bad->entry->flags & STEPTRACE_HOST_READ ? distance.whole : 0);
        }
        const st_value *twin = value->role == STEPTRACE_WRITE ? twin_of(gauges, value) : NULL;
        if (!twin)
            continue;
        if (st_value_roundoff(bad->log, value)) {
            check_write(self, gauges, &(leap){bad, value, distance, noise, false, has_equal_inputs});
            latest = fmax(latest, distance.whole);
        }
        *trail_of(&self->walkers[ST_BAD], value) = (trail){distance.whole, NULL};
        *trail_of(&self->walkers[ST_GOOD], twin) = (trail){distance.whole, NULL};
    }
    if (latest >= 0)
        self->recent[self->results++ % RECENT] = latest;
}

static walker start_walker(const st_examinee *side, const size_t *twins, const st_log *other)
{
    walker self = {.log = side->log, .twins = twins};
    for (size_t i = 0; i < other->values.count; i++)
        st_need(st_map_set(&self.others, other->values.items[i].summary.digest.low, i));
    if (side->again) {
        size_t *unused = st_allocate(side->again->entries.count, sizeof *unused);
        self.own_twins = st_allocate(side->log->entries.count, sizeof *self.own_twins);
        st_align_events(side->log, side->again, self.own_twins, unused);
        free(unused);
    }
    return self;
}

void st_find_leap(const st_examinee sides[ST_SIDES], size_t *const twins[ST_SIDES], st_finding *culprit,
                  st_finding *doubt)
{
    search self = {.sides = sides, .culprit = culprit, .doubt = doubt};
    for (int side = 0; side < ST_SIDES; side++)
        self.walkers[side] = start_walker(&sides[side], twins[side], sides[!side].log);
    ST_EACH_ENTRY (entry, sides[ST_BAD].log) {
        size_t at = st_log_index(sides[ST_BAD].log, entry);
        size_t twin = twins[ST_BAD][at];
        if (twin == ST_NONE || !st_entry_is_work(entry) || culprit->kind)
            continue;
        walk_to(&self.walkers[ST_GOOD], twin);
        walk_to(&self.walkers[ST_BAD], at);
        st_gauge gauges[ST_SIDES] = {gauge_at(sides[ST_GOOD].log, twin), gauge_at(sides[ST_BAD].log, at)};
        compare_events(&self, gauges);
        st_gauge_free(&gauges[ST_GOOD]);
        st_gauge_free(&gauges[ST_BAD]);
    }
    for (int side = 0; side < ST_SIDES; side++) {
        free(self.walkers[side].own_twins);
        free(self.walkers[side].trails.items);
        st_map_free(&self.walkers[side].index);
        st_map_free(&self.walkers[side].others);
    }
}
