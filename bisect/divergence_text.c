/* Gives the origin of a difference between two runs its kind, and puts it into words. */
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/difference.h"
#include "bisect/divergence.h"
#include "bisect/unwritten.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    st_origin origin;
    const st_flow *flow;
    const st_log *log, *other;
    const st_value *name; /* of the memory that differs, or NULL */
    const st_entry *point;
    const st_entry *fetch; /* the first whose batch differs, if the origin is the making of a dataset */
} context;

static bool draws(const context *self)
{
    ST_EACH_VALUE (value, self->log, self->origin.entry)
        if (value->flags & STEPTRACE_GENERATOR)
            return true;
    return false;
}

/* Autograd adds in place only to a gradient that is already there. */
static bool is_accumulation(const st_log *log, const st_entry *entry)
{
    return entry->phase == STEPTRACE_PHASE_BACKWARD &&
           strcmp(st_log_text(log, entry->name), "aten.add_") == 0;
}

static bool accumulates(const context *self)
{
    const st_entry *entry = self->origin.entry;
    return self->origin.kind == ST_ORIGIN_UNPAIRED && is_accumulation(self->log, entry);
}

static bool has_other_layouts(const context *self, const st_entry *twin)
{
    const st_entry *entry = self->origin.entry;
    for (size_t i = 0; i < entry->value_count; i++) {
        const st_value *value = &self->log->values.items[entry->first_value + i];
        const st_value *other = st_value_twin(self->other, twin, self->log, value, i);
        st_tensor own = st_value_tensor(self->log, value);
        st_tensor others = other ? st_value_tensor(self->other, other) : own;
        if (!st_tensor_same_order(&own, &others))
            return true;
    }
    return false;
}

static const char *kind_of(const context *self)
{
    const st_origin *origin = &self->origin;
    bool is_state = self->name && self->name->role < STEPTRACE_VARIABLE;
    if (origin->value->flags & STEPTRACE_GENERATOR || origin->value->role == STEPTRACE_RNG ||
        (origin->kind == ST_ORIGIN_UNPAIRED && draws(self)))
        return "rng";
    if (origin->entry->kind == STEPTRACE_HOST || accumulates(self))
        return "state";
    if (origin->kind == ST_ORIGIN_COMPUTED)
        return "compute";
    if (origin->kind == ST_ORIGIN_UNSEEN)
        return is_state ? "state" : "unseen_write";
    if (self->point->kind == STEPTRACE_SNAPSHOT ||
        (is_state && origin->entry->phase != STEPTRACE_PHASE_UPDATE))
        return "state";
    if (origin->kind == ST_ORIGIN_OUTSIDE)
        return is_state ? "state" : "input";
    return self->point->kind == STEPTRACE_CALL || origin->entry->phase == STEPTRACE_PHASE_DATA ? "input"
                                                                                               : "compute";
}

static char *compare(const context *self)
{
    const st_origin *origin = &self->origin;
    if (!origin->twin)
        return st_format("the other run has no such value");
    return origin->side == ST_BAD
               ? st_describe_difference(self->other, origin->twin, self->log, origin->value)
               : st_describe_difference(self->log, origin->value, self->other, origin->twin);
}

static char *summarise_host(const context *self, const char *how)
{
    const st_origin *origin = &self->origin;
    const char *name = st_log_text(self->log, origin->value->name);
    const char *run = origin->side == ST_BAD ? "bad" : "good";
    if (origin->value->flags & STEPTRACE_GENERATOR)
        return origin->twin
                   ? st_format("this line leaves the %s generator in another state", name)
                   : st_format("only the %s run draws from or seeds the %s generator here", run, name);
    if (origin->twin)
        return st_format("this line sets %s differently: %s", name, how);
    const st_value *before = st_value_find(self->log, origin->entry, STEPTRACE_READ, name);
    char *change = before ? st_describe_difference(self->log, before, self->log, origin->value) : NULL;
    char *text =
        st_format("only the %s run changes %s here%s%s", run, name, change ? ": " : "", change ? change : "");
    free(change);
    return text;
}

static char *summarise(const context *self, const char *how)
{
    const st_origin *origin = &self->origin;
    const char *operand = st_log_text(self->log, origin->value->name);
    const char *name = self->name ? st_log_text(self->log, self->name->name) : "data from outside PyTorch";
    if (origin->entry->kind == STEPTRACE_HOST && origin->kind != ST_ORIGIN_OUTSIDE)
        return summarise_host(self, how);
    switch (origin->kind) {
    case ST_ORIGIN_COMPUTED:
        return st_format("gave another result from equal inputs: %s", how);
    case ST_ORIGIN_ARGUMENTS:
        return st_format("is given other scalar arguments, with equal tensors");
    case ST_ORIGIN_GENERATOR:
        return st_format("draws from the generator \"%s\", but from \"%s\" in the %s run", operand,
                         st_log_text(self->other, origin->twin->name),
                         origin->side == ST_BAD ? "good" : "bad");
    case ST_ORIGIN_UNPAIRED:
        return st_format("runs only in the %s run%s", origin->side == ST_BAD ? "bad" : "good",
                         draws(self) ? ", and shifts every later random draw" : "");
    case ST_ORIGIN_OPERAND:
        if (origin->value->role == STEPTRACE_MODE || origin->value->role == STEPTRACE_HYPERPARAMETER)
            return st_format("runs with other settings in %s: %s", operand, how);
        return st_format("is given another tensor, or another part of one, as %s: %s", operand, how);
    case ST_ORIGIN_UNSEEN:
        return st_format("its result was changed, by no operator, before it was read: %s", how);
    default:
        if (origin->value->flags & STEPTRACE_GENERATOR || origin->value->role == STEPTRACE_RNG)
            return st_format("the %s generator is in another state when it is used here: is it seeded?",
                             operand);
        return st_format("%s differs before any operator touches it: %s", name, how);
    }
}

static bool has_other_batch(const context *self, const st_entry *fetch)
{
    const st_entry *twin = st_twin_point(self->log, fetch, self->other);
    for (size_t i = 0; twin && i < fetch->value_count; i++) {
        const st_value *value = &self->log->values.items[fetch->first_value + i];
        const st_value *other = st_value_twin(self->other, twin, self->log, value, i);
        if (value->role == STEPTRACE_INPUT && other && !st_value_same(self->other, other, self->log, value))
            return true;
    }
    return false;
}

/* Only a replay from the start sees a dataset come in, and the verdict must not depend on that. */
static const st_entry *first_fetch_from(const context *self)
{
    const st_entry *origin = self->origin.entry;
    const st_entry *first = st_find_entry(self->log, 0, STEPTRACE_FETCH);
    if (self->origin.kind != ST_ORIGIN_OUTSIDE || !first || origin > first || !st_entry_is_event(origin) ||
        origin->phase == STEPTRACE_PHASE_DATA || strcmp(kind_of(self), "input") != 0)
        return NULL;
    ST_EACH_ENTRY (entry, self->log)
        if (entry->kind == STEPTRACE_FETCH && has_other_batch(self, entry))
            return entry;
    return NULL;
}

/* Data is best shown where it came in, rather than at the operator that happened to read it first. */
static st_entry place_of(const context *self)
{
    const st_origin *origin = &self->origin;
    st_entry place = *origin->entry;
    if (origin->kind != ST_ORIGIN_OUTSIDE)
        return place;
    const st_value *batch = st_flow_name(self->flow, origin->value, true);
    if (batch && st_flow_owner(self->flow, batch)->kind == STEPTRACE_FETCH)
        place = *st_flow_owner(self->flow, batch);
    else if (self->fetch)
        place = *self->fetch;
    place.kind = STEPTRACE_CALL;
    return place;
}

static st_finding describe_unwritten(const context *self, const st_entry *allocation)
{
    const char *name = st_log_text(self->log, self->name->name);
    st_finding finding =
        st_finding_at("uninitialised_read", self->log, allocation,
                      st_format("allocated %s, of which a part is read although nothing wrote it", name));
    finding.tensor = st_format("%s", name);
    return finding;
}

st_finding st_describe_origin(const st_divergence *divergence, st_origin origin, const st_entry *point)
{
    const st_flow *flow = &divergence->sides[origin.side].flow;
    size_t twin = divergence->sides[origin.side].twins[st_log_index(flow->log, origin.entry)];
    if (origin.kind == ST_ORIGIN_OUTSIDE && twin == ST_NONE && is_accumulation(flow->log, origin.entry))
        origin.kind = ST_ORIGIN_UNPAIRED; /* the old gradient is from before the replay */
    context self = {origin,
                    flow,
                    flow->log,
                    divergence->sides[!origin.side].flow.log,
                    st_flow_name(flow, origin.value, false),
                    point,
                    NULL};
    if (!self.name && origin.value->role != STEPTRACE_READ && origin.value->role != STEPTRACE_WRITE)
        self.name = origin.value; /* a point's own value */
    bool is_unexplained = origin.kind == ST_ORIGIN_OPERAND || origin.kind == ST_ORIGIN_UNSEEN;
    const st_entry *allocation = origin.entry->flags & STEPTRACE_UNWRITTEN ? origin.entry
                                 : is_unexplained ? st_unfilled_allocation(flow, origin.value)
                                                  : NULL;
    if (allocation && self.name && st_value_starts_unwritten(divergence->unwritten, self.log, self.name))
        return describe_unwritten(&self, allocation);
    char *how = compare(&self);
    self.fetch = first_fetch_from(&self);
    st_entry place = place_of(&self);
    st_finding finding =
        st_finding_at(kind_of(&self), self.log, origin.kind == ST_ORIGIN_OUTSIDE ? &place : origin.entry,
                      summarise(&self, how));
    free(how);
    finding.tensor = self.name ? st_format("%s", st_log_text(self.log, self.name->name)) : NULL;
    if (origin.kind == ST_ORIGIN_ARGUMENTS) {
        const char *own = st_log_text(self.log, origin.entry->detail);
        const char *others = st_log_text(self.other, self.other->entries.items[twin].detail);
        ST_ADD(finding.details, st_format("good: %.300s", origin.side == ST_GOOD ? own : others));
        ST_ADD(finding.details, st_format("bad:  %.300s", origin.side == ST_BAD ? own : others));
    }
    if (self.fetch)
        ST_ADD(finding.details,
               st_format("it came in at %s:%d   %s", st_log_text(self.log, origin.entry->file),
                         origin.entry->line, st_log_text(self.log, origin.entry->code)));
    if (accumulates(&self))
        ST_ADD(finding.details,
               st_format("it adds to a gradient that the other run had cleared: see zero_grad()"));
    if (origin.kind == ST_ORIGIN_COMPUTED && has_other_layouts(&self, &self.other->entries.items[twin]))
        ST_ADD(finding.details, st_format("its tensors have other strides, and were compared by norm and "
                                          "peak alone: one may be transposed"));
    if (origin.kind == ST_ORIGIN_COMPUTED && origin.value->flags & STEPTRACE_SCANNED)
        ST_ADD(finding.details, st_format("its scalar arguments are not known, and may differ"));
    if (origin.side == ST_GOOD)
        ST_ADD(finding.details, st_format("the line and the event's number are the good run's"));
    return finding;
}
