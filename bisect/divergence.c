#include "bisect/divergence.h"

#include "base/value.h"
#include "bisect/align.h"
#include "bisect/difference.h"

#include <stdlib.h>
#include <string.h>

/* A value that differs, to be followed back. */
typedef struct {
    int side;
    const st_value *value, *twin;
} lead;

typedef struct {
    st_divergence *divergence;
    ST_ARRAY(lead) leads;
    st_origin earliest;
} tracer;

static const st_log *log_of(const st_divergence *divergence, int side)
{
    return divergence->sides[side].flow.log;
}

void st_divergence_init(st_divergence *divergence, const st_log *good, const st_log *bad)
{
    for (int i = 0; i < ST_SIDES; i++) {
        const st_log *log = i == ST_GOOD ? good : bad;
        st_side *side = &divergence->sides[i];
        *side = (st_side){
            .twins = st_allocate(log->entries.count, sizeof *side->twins),
            .followed = st_allocate(log->values.count, sizeof *side->followed),
        };
        st_flow_init(&side->flow, log);
        for (size_t j = 0; j < log->values.count; j++)
            st_need(st_map_set(&side->digests, log->values.items[j].summary.digest.low, j));
    }
    st_align_events(good, bad, divergence->sides[ST_GOOD].twins, divergence->sides[ST_BAD].twins);
}

void st_divergence_free(st_divergence *divergence)
{
    for (int i = 0; i < ST_SIDES; i++) {
        st_side *side = &divergence->sides[i];
        st_flow_free(&side->flow);
        free(side->twins);
        free(side->followed);
        st_map_free(&side->digests);
    }
    *divergence = (st_divergence){0};
}

static const st_entry *twin_event(const st_divergence *divergence, int side, const st_entry *entry)
{
    size_t twin = divergence->sides[side].twins[st_log_index(log_of(divergence, side), entry)];
    return twin == ST_NONE ? NULL : &log_of(divergence, !side)->entries.items[twin];
}

/* Generators pair up whatever their names, so that a draw from another one shows. */
static const st_value *twin_operand(const st_divergence *divergence, int side, const st_entry *entry,
                                    const st_value *value)
{
    const st_log *log = log_of(divergence, side);
    const st_log *other = log_of(divergence, !side);
    const st_entry *twin = twin_event(divergence, side, entry);
    if (twin && !(value->flags & STEPTRACE_GENERATOR))
        return st_value_twin(other, twin, log, value,
                             (size_t)(value - log->values.items) - entry->first_value);
    if (twin)
        ST_EACH_VALUE (candidate, other, twin)
            if (candidate->flags & STEPTRACE_GENERATOR && candidate->role == value->role)
                return candidate;
    return NULL;
}

/* Without a twin, a value differs if the other run never saw its bytes. So code that was only moved
 * or renamed is not accused. */
static bool differs(const st_divergence *divergence, int side, const st_value *value, const st_value *twin)
{
    if (twin)
        return !st_value_same(log_of(divergence, side), value, log_of(divergence, !side), twin);
    return st_map_get(&divergence->sides[!side].digests, value->summary.digest.low) == ST_NONE;
}

/* An event of the good run alone comes after whatever the bad run does in its place. */
static size_t position_of(const st_divergence *divergence, int side, const st_entry *entry)
{
    size_t at = st_log_index(log_of(divergence, side), entry);
    if (side == ST_BAD)
        return at;
    const size_t *twins = divergence->sides[side].twins;
    size_t count = log_of(divergence, side)->entries.count;
    while (at < count && twins[at] == ST_NONE)
        at++;
    return at < count ? twins[at] : ST_NONE;
}

static void offer(tracer *self, st_origin origin)
{
    origin.position = position_of(self->divergence, origin.side, origin.entry);
    const st_origin *best = &self->earliest;
    bool ties = origin.position == best->position && origin.side == best->side;
    if (!best->kind || origin.position < best->position || (ties && origin.entry < best->entry))
        self->earliest = origin;
}

static bool follow_reads(tracer *self, int side, const st_entry *entry, const st_value *write)
{
    const st_divergence *divergence = self->divergence;
    bool any = false;
    ST_EACH_VALUE (read, log_of(divergence, side), entry) {
        if ((write ? !st_flow_feeds(read, write) : read->role != STEPTRACE_READ) ||
            st_flow_is_leftover(&divergence->sides[side].flow, read) ||
            (divergence->are_ranks && read->flags & STEPTRACE_GENERATOR))
            continue;
        const st_value *twin = twin_operand(divergence, side, entry, read);
        if (differs(divergence, side, read, twin)) {
            ST_ADD(self->leads, ((lead){side, read, twin}));
            any = true;
        }
    }
    return any;
}

/* Scalar arguments and branches may depend on what item() gave. */
static void follow_host_read(tracer *self, int side, const st_entry *from)
{
    const st_log *log = log_of(self->divergence, side);
    for (const st_entry *entry = from; entry > log->entries.items && entry[-1].step == from->step;)
        if ((--entry)->flags & STEPTRACE_HOST_READ && twin_event(self->divergence, side, entry) &&
            follow_reads(self, side, entry, NULL))
            return;
}

static const st_value *switched_generator(const st_divergence *divergence, int side, const st_entry *entry)
{
    const st_log *log = log_of(divergence, side);
    ST_EACH_VALUE (value, log, entry) {
        const st_value *twin =
            value->flags & STEPTRACE_GENERATOR ? twin_operand(divergence, side, entry, value) : NULL;
        const char *name = st_log_text(log, value->name);
        const char *other = twin ? st_log_text(log_of(divergence, !side), twin->name) : name;
        /* A private generator's name is only the path at which it was found. */
        if ((strcmp(name, "torch") == 0) != (strcmp(other, "torch") == 0))
            return value;
    }
    return NULL;
}

static void examine(tracer *self, int side, const st_value *write, const st_value *twin_write)
{
    const st_divergence *divergence = self->divergence;
    const st_entry *entry = st_flow_owner(&divergence->sides[side].flow, write);
    const st_entry *twin = twin_event(divergence, side, entry);
    const st_value *generator = switched_generator(divergence, side, entry);
    if (generator) {
        offer(self, (st_origin){ST_ORIGIN_GENERATOR, side, entry, generator,
                                twin_operand(divergence, side, entry, generator), 0});
        return;
    }
    if (follow_reads(self, side, entry, write))
        return;
    const st_log *log = log_of(divergence, side);
    st_origin_kind kind = ST_ORIGIN_COMPUTED;
    if (!twin)
        kind = ST_ORIGIN_UNPAIRED;
    else if (st_flow_brings_in_data(log, entry))
        kind = ST_ORIGIN_OUTSIDE;
    else if (strcmp(st_log_text(log, entry->detail), st_log_text(log_of(divergence, !side), twin->detail)) !=
             0)
        kind = ST_ORIGIN_ARGUMENTS;
    if (kind != ST_ORIGIN_COMPUTED && !divergence->are_ranks)
        follow_host_read(self, side, entry);
    offer(self, (st_origin){kind, side, entry, write, twin_write, 0});
}

/* Examines the differing writes behind a value, and says whether there were any. */
static bool examine_writes(tracer *self, int side, const st_value *value)
{
    st_side *own = &self->divergence->sides[side];
    bool any = false;
    ST_EACH_WRITE (write, &own->flow, value) {
        const st_value *twin = twin_operand(self->divergence, side, st_flow_owner(&own->flow, write), write);
        /* An extra draw may lead to a state that the other run reaches later. */
        bool is_extra_draw = !twin && write->flags & STEPTRACE_GENERATOR;
        if (!is_extra_draw && !differs(self->divergence, side, write, twin))
            continue;
        any = true;
        if (!own->followed[st_flow_index(&own->flow, write)])
            examine(self, side, write, twin);
        own->followed[st_flow_index(&own->flow, write)] = true;
    }
    return any;
}

static bool is_same_view(const st_value *a, const st_value *b)
{
    return a->offset == b->offset && a->layout == b->layout && a->dimensions == b->dimensions &&
           a->dtype == b->dtype;
}

static void follow(tracer *self, lead from)
{
    const st_flow *flow = &self->divergence->sides[from.side].flow;
    if (examine_writes(self, from.side, from.value) ||
        (from.twin && examine_writes(self, !from.side, from.twin)))
        return;
    const st_value *write = st_flow_next_write(flow, from.value, NULL);
    st_origin origin = {ST_ORIGIN_OUTSIDE, from.side, st_flow_owner(flow, from.value),
                        from.value,        from.twin, 0};
    if (write && is_same_view(write, from.value) &&
        !st_digest_equal(write->summary.digest, from.value->summary.digest)) {
        origin.kind = ST_ORIGIN_UNSEEN;
        origin.entry = st_flow_owner(flow, write);
    } else if (write) {
        /* An event of one run alone may write bytes that the other has somewhere, such as zeros. */
        bool is_extra = !twin_event(self->divergence, from.side, st_flow_owner(flow, write));
        origin.kind = is_extra ? ST_ORIGIN_UNPAIRED : ST_ORIGIN_OPERAND;
        origin.entry = is_extra ? st_flow_owner(flow, write) : origin.entry;
        origin.value = is_extra ? write : origin.value;
        origin.twin = is_extra ? NULL : origin.twin;
    }
    offer(self, origin);
}

/* A failure holds no values, but the operator that raised, or a test just before it, read some. */
static void follow_failure(tracer *self, const st_entry *failure)
{
    const st_entry *last = failure;
    while (last > log_of(self->divergence, ST_BAD)->entries.items && !st_entry_is_work(last))
        last--;
    if (!(last->flags & STEPTRACE_FAILED) || !follow_reads(self, ST_BAD, last, NULL))
        follow_host_read(self, ST_BAD, failure);
}

st_origin st_divergence_trace(st_divergence *divergence, const st_entry *point, uint16_t role,
                              const char *name)
{
    const st_log *good = log_of(divergence, ST_GOOD);
    const st_log *bad = log_of(divergence, ST_BAD);
    for (int i = 0; i < ST_SIDES; i++)
        memset(divergence->sides[i].followed, 0, log_of(divergence, i)->values.count * sizeof(bool));
    tracer self = {.divergence = divergence};
    const st_entry *twin = st_entry_is_event(point) ? NULL : st_twin_point(bad, point, good);
    for (size_t i = 0; twin && i < point->value_count; i++) {
        const st_value *value = &bad->values.items[point->first_value + i];
        if (name ? value != st_value_find(bad, point, role, name)
                 : !st_value_is_material(bad, point, value) ||
                       st_value_starts_unwritten(divergence->unwritten, bad, value))
            continue;
        const st_value *other = st_value_twin(good, twin, bad, value, i);
        if ((other || name) && differs(divergence, ST_BAD, value, other))
            ST_ADD(self.leads, ((lead){ST_BAD, value, other}));
    }
    if (st_entry_is_event(point))
        follow_reads(&self, ST_BAD, point, NULL);
    if (point->kind == STEPTRACE_FAILURE)
        follow_failure(&self, point);
    while (self.leads.count)
        follow(&self, self.leads.items[--self.leads.count]);
    free(self.leads.items);
    return self.earliest;
}
