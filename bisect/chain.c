#include "bisect/chain.h"

#include "base/value.h"
#include "bisect/blame.h"
#include "bisect/difference.h"
#include "bisect/flow.h"

#include <stdlib.h>

/* A way through non-finite numbers is preferred to any shorter one that leaves them. */
enum {
    DETOUR = 1 << 20
};

/* How the cause reaches a value or an entry. A cost of 0 means that it does not. */
typedef struct {
    uint64_t cost;
    const st_entry *from;
    const st_value *through;
} route;

typedef struct {
    const st_log *log;
    st_flow flow;
    const st_entry *cause;
    bool follows_numbers;
    route *routes; /* by entry */
} search;

static route cheaper(route a, route b)
{
    return !a.cost || (b.cost && b.cost < a.cost) ? b : a;
}

/* A point writes nothing, but it may hand over a batch. */
static const st_value *given_by_cause(const search *self, const st_value *value)
{
    const st_value *last = st_flow_next_write(&self->flow, value, NULL);
    if (!st_entry_is_point(self->cause) || (last && st_flow_owner(&self->flow, last) > self->cause))
        return NULL;
    ST_EACH_VALUE (given, self->log, self->cause)
        if (given->storage && given->storage == value->storage && given->flags & STEPTRACE_BATCH)
            return given;
    return NULL;
}

static route route_to(const search *self, const st_value *value)
{
    uint64_t cost = self->follows_numbers && !st_non_finite(&value->summary) ? DETOUR : 1;
    const st_value *given = given_by_cause(self, value);
    route best = {given ? 1 + cost : 0, self->cause, given};
    ST_EACH_WRITE (write, &self->flow, value) {
        const st_entry *writer = st_flow_owner(&self->flow, write);
        uint64_t before = self->routes[st_log_index(self->log, writer)].cost;
        best = cheaper(best, (route){before ? before + cost : 0, writer, write});
    }
    return best;
}

/* Returns the value by which a point is reached. */
static const st_value *reach(const search *self, const st_entry *entry)
{
    route *best = &self->routes[st_log_index(self->log, entry)];
    const st_value *by = NULL;
    ST_EACH_VALUE (value, self->log, entry) {
        bool counts = st_entry_is_point(entry)
                          ? st_value_is_material(self->log, entry, value) &&
                                (!self->follows_numbers || st_non_finite(&value->summary))
                          : value->role == STEPTRACE_READ && !st_entry_is_nested(entry);
        route way = counts ? route_to(self, value) : (route){0};
        if (way.cost && (!best->cost || way.cost < best->cost)) {
            *best = way;
            by = value;
        }
    }
    return by;
}

/* The last operator before a failure, if it is reached; or else the first point that shows the symptom. */
static st_chain_link find_end(const search *self, const st_symptom *symptom)
{
    const st_entry *stop = self->log->entries.items + self->log->entries.count;
    bool is_divergence = symptom->kind && strcmp(symptom->kind, "divergence") == 0;
    st_chain_link end = {self->cause, NULL};
    const st_entry *work = self->cause;
    bool is_settled = false;
    for (const st_entry *entry = self->cause + 1; entry < stop; entry++) {
        const st_value *by = reach(self, entry);
        work = st_entry_is_work(entry) ? entry : work;
        if (entry->kind == STEPTRACE_FAILURE && self->routes[st_log_index(self->log, work)].cost &&
            !is_divergence && work->flags & (STEPTRACE_FAILED | STEPTRACE_HOST_READ))
            return (st_chain_link){work, NULL};
        if (!by || !st_entry_is_point(entry) || is_settled)
            continue;
        end = (st_chain_link){entry, by};
        is_settled = is_divergence ? entry->step >= symptom->step : entry->kind == STEPTRACE_UPDATE;
    }
    return end;
}

st_chain st_chain_find(const st_finding *finding, const st_symptom *symptom)
{
    st_chain chain = {0};
    const st_log *log = &finding->evidence.log;
    if (!finding->evidence.cause)
        return chain;
    search self = {.log = log,
                   .cause = st_outermost_event(log, &log->entries.items[finding->evidence.cause - 1]),
                   .follows_numbers = strcmp(finding->kind, "non_finite") == 0,
                   .routes = st_allocate(log->entries.count, sizeof(route))};
    st_flow_init(&self.flow, log);
    self.routes[st_log_index(log, self.cause)].cost = 1;
    for (st_chain_link link = find_end(&self, symptom); link.entry;) {
        ST_ADD(chain, link);
        route back = self.routes[st_log_index(log, link.entry)];
        link = (st_chain_link){back.from, back.through};
    }
    for (size_t i = 0; i < chain.count / 2; i++) {
        st_chain_link swapped = chain.items[i];
        chain.items[i] = chain.items[chain.count - 1 - i];
        chain.items[chain.count - 1 - i] = swapped;
    }
    st_flow_free(&self.flow);
    free(self.routes);
    return chain;
}
