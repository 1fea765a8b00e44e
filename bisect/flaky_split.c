#include "bisect/flaky_sightings.h"

#include <math.h>
#include <stdlib.h>

/* In the order in which they describe a split. */
typedef enum {
    PATH,
    STATE,
    WRITES,
    SIZE,
    READS,
    NOTHING
} aspect;

typedef struct {
    double value;
    uint64_t lot; /* a set of repeats is known by the sum of these */
} member;

typedef struct {
    const st_sightings *sightings;
    const st_groups *groups;
    size_t passes, failures, count;
    member *members;
    uint64_t all, failed; /* sets */
    st_map cuts;          /* every set of as many repeats as failed that some event sets apart */
    size_t cut_count;
} search;

static st_sighting sighting_of(const search *self, size_t repeat, size_t event)
{
    const st_repeat *own = &self->sightings->repeats.items[repeat];
    return event < own->seen.count ? own->seen.items[event] : (st_sighting){0};
}

static uint64_t lot_of(size_t repeat)
{
    return st_hash(&repeat, sizeof repeat, 0);
}

static int compare_members(const void *a, const void *b)
{
    double first = ((const member *)a)->value;
    double second = ((const member *)b)->value;
    return (first > second) - (first < second);
}

/* Sorts the repeats by one aspect of an event. False if they are all alike, or if only presence can differ.
 */
static bool line_up(search *self, size_t event, aspect by)
{
    bool varies = false;
    for (size_t i = 0; i < self->count; i++) {
        size_t repeat =
            i < self->passes ? self->groups->passes.items[i] : self->groups->failures.items[i - self->passes];
        st_sighting seen = sighting_of(self, repeat, event);
        if ((seen.state == ST_ABSENT && by != PATH) || (by == SIZE && !isfinite(seen.size)))
            return false;
        double values[] = {seen.state ? seen.follows : -1.0, seen.state, seen.writes, seen.size, seen.reads};
        self->members[i] = (member){values[by], lot_of(repeat)};
        varies |= values[by] != self->members[0].value;
    }
    if (varies)
        qsort(self->members, self->count, sizeof(member), compare_members);
    return varies;
}

static uint64_t set_of(const search *self, size_t first, size_t count)
{
    uint64_t set = 0;
    for (size_t i = first; i < first + count; i++)
        set += self->members[i].lot;
    return set;
}

/* Whether this is the set that failed. */
static bool cut(search *self, uint64_t set)
{
    self->cut_count += st_map_get(&self->cuts, set) == ST_NONE;
    st_need(st_map_set(&self->cuts, set, 0));
    return set == self->failed;
}

/* A group of one is alike in anything, so it shows nothing. */
static bool splits_by_value(search *self)
{
    bool splits = false;
    for (size_t first = 0, size; first < self->count; first += size) {
        for (size = 1;
             first + size < self->count && self->members[first + size].value == self->members[first].value;)
            size++;
        if (size > 1 && size == self->failures)
            splits |= cut(self, set_of(self, first, size));
        if (size > 1 && size == self->passes)
            splits |= cut(self, self->all - set_of(self, first, size));
    }
    return splits;
}

/* Where a variation begins, any threshold may decide. Further on, only a wide gap tells more than the start
 * did. */
static bool splits_by_size(search *self, bool is_origin)
{
    bool splits = false;
    for (size_t low = 0; low < 2 && self->passes > 1; low++) {
        const member *passes = self->members + (low ? self->failures : 0);
        const member *above = self->members + (low ? self->failures : self->passes);
        double gap = above->value - above[-1].value;
        double spread = passes[self->passes - 1].value - passes->value;
        double scale = fmax(fabs(above->value), fabs(above[-1].value));
        if (gap > 0 && (is_origin || !st_within_spread(gap / scale, spread / scale)))
            splits |= cut(self, set_of(self, low ? 0 : self->passes, self->failures));
    }
    return splits;
}

static aspect examine(search *self, size_t event)
{
    aspect found = NOTHING;
    for (aspect by = PATH; by <= WRITES; by++)
        if (line_up(self, event, by) && splits_by_value(self) && found == NOTHING)
            found = by;
    bool is_origin = !line_up(self, event, READS);
    if (line_up(self, event, SIZE) && splits_by_size(self, is_origin) && found == NOTHING)
        found = SIZE;
    return found;
}

/* When a rank fails, the others' collectives break off too. */
static bool is_consequence(const search *self, size_t event, st_sighting seen)
{
    const st_symptom *symptom = self->groups->symptom;
    bool is_victim = symptom->rank < 0 ? strcmp(symptom->kind, "hang") == 0
                                       : symptom->rank != self->sightings->events.items[event].rank;
    return seen.time > self->groups->failed_at || (seen.state == ST_BROKE_OFF && is_victim);
}

static const char *name_of(const search *self, size_t event)
{
    return st_log_text(&self->sightings->names, self->sightings->events.items[event].description);
}

static char *describe_fork(const search *self, size_t event, uint32_t follows)
{
    const st_known_event *events = self->sightings->events.items;
    for (size_t other = 0; other < self->sightings->events.count; other++) {
        st_sighting seen = sighting_of(self, self->groups->passes.items[0], other);
        if (seen.state && seen.follows == follows && events[other].rank == events[event].rank &&
            other != event)
            return st_format("the failures take another path: they run this where a pass runs %s",
                             name_of(self, other));
    }
    return st_format("the failures take another path: they run this, and the passes do not");
}

static const char *effect_of(aspect by, st_event_state state)
{
    if (by != STATE)
        return by == WRITES ? "gives another result in the failures than in the passes"
                            : "gives results of another size in the failures than in any pass";
    return state == ST_BROKE_OFF    ? "does not finish in the failures"
           : state == ST_NOT_FINITE ? "writes non-finite numbers in the failures"
                                    : "ends differently in the failures";
}

static void describe(search *self, size_t event, aspect by, st_split *split)
{
    st_sighting seen = sighting_of(self, self->groups->failures.items[0], event);
    const st_known_event *known = &self->sightings->events.items[event];
    split->rank = known->position;
    split->entry = seen.entry;
    split->kind = by == PATH ? "control_flow" : "nondeterministic";
    if (by == PATH) {
        split->summary = describe_fork(self, event, seen.follows);
        return;
    }
    const char *cause = "from equal inputs";
    if (known->is_arrival) {
        cause = "as it arrives from other ranks, of which no single one splits them";
    } else if (line_up(self, event, READS)) {
        bool is_given = splits_by_value(self);
        cause = is_given ? "and is given other values, which no earlier event of the step wrote"
                         : "from inputs that vary among the passes too";
        split->kind = is_given ? "input" : split->kind;
    }
    split->summary = st_format("%s, %s", effect_of(by, seen.state), cause);
}

typedef struct {
    size_t event;
    aspect by;
    st_sighting seen;
} candidate;

/* What a collective delivers differs as soon as any rank's part of it does. */
static bool is_sooner(const search *self, const candidate *a, const candidate *b)
{
    const st_known_event *events = self->sightings->events.items;
    if (events[a->event].is_arrival != events[b->event].is_arrival)
        return events[b->event].is_arrival;
    return a->seen.time < b->seen.time;
}

static candidate find_first(search *self)
{
    candidate *of_ranks = st_allocate(self->sightings->ranks, sizeof *of_ranks);
    for (size_t event = 0; event < self->sightings->events.count; event++) {
        candidate own = {event, examine(self, event),
                         sighting_of(self, self->groups->failures.items[0], event)};
        candidate *first = &of_ranks[self->sightings->events.items[event].position];
        if (own.by != NOTHING && own.seen.state && !is_consequence(self, event, own.seen) &&
            (!first->seen.state || own.seen.entry < first->seen.entry))
            *first = own;
    }
    candidate first = {0};
    for (size_t i = 0; i < self->sightings->ranks; i++)
        if (of_ranks[i].seen.state && (!first.seen.state || is_sooner(self, &of_ranks[i], &first)))
            first = of_ranks[i];
    free(of_ranks);
    return first;
}

bool st_find_split(const st_sightings *sightings, const st_groups *groups, st_split *split)
{
    search self = {sightings, groups, groups->passes.count, groups->failures.count,
                   .count = groups->passes.count + groups->failures.count};
    self.members = st_allocate(self.count, sizeof(member));
    for (size_t i = 0; i < self.failures; i++)
        self.failed += lot_of(groups->failures.items[i]);
    self.all = self.failed;
    for (size_t i = 0; i < self.passes; i++)
        self.all += lot_of(groups->passes.items[i]);
    candidate first = find_first(&self);
    if (first.seen.state) {
        split->chance = (double)self.cut_count; /* among all the ways to choose that many failures */
        for (size_t i = 1; i <= self.failures; i++)
            split->chance *= (double)i / (double)(self.passes + i);
        describe(&self, first.event, first.by, split);
    }
    free(self.members);
    st_map_free(&self.cuts);
    return first.seen.state != ST_ABSENT;
}
