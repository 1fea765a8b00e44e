#include "replay/varying.h"

#include "base/value.h"
#include "replay/exchanges.h"
#include "store/cursor.h"

#include <stdlib.h>
#include <string.h>

static bool value_varies(const st_log *a, const st_entry *entry, const st_value *value, const st_log *b,
                         const st_entry *twin)
{
    size_t position = (size_t)(value - a->values.items) - entry->first_value;
    const st_value *other = twin ? st_value_twin(b, twin, a, value, position) : NULL;
    return other && !st_value_same(a, value, b, other);
}

static bool event_varies(const st_log *a, const st_entry *entry, uint16_t role, const st_log *b,
                         const st_entry *twin)
{
    if (!twin || !st_log_same_text(a, entry->name, b, twin->name))
        return role == STEPTRACE_WRITE;
    ST_EACH_VALUE (value, a, entry)
        if (value->role == role && value_varies(a, entry, value, b, twin))
            return true;
    return false;
}

/* The earliest origin among an entry's varying values, other than those that it writes. */
static size_t inherited_origin(const st_map *origins, const st_log *a, const st_entry *entry, const st_log *b,
                               const st_entry *twin)
{
    size_t earliest = ST_NONE;
    ST_EACH_VALUE (value, a, entry) {
        size_t origin = value->role == STEPTRACE_WRITE ? ST_NONE : st_map_get(origins, value->storage);
        if (origin < earliest && value_varies(a, entry, value, b, twin))
            earliest = origin;
    }
    return earliest;
}

/* A collective's result varies because this rank's part of it does, if it does. */
static size_t origin_of_sent(const st_map *origins, const st_exchanges *exchanges, const st_log *a,
                             const st_entry *arrival, const st_log *b, const st_entry *const *twins)
{
    st_sendings sendings = st_exchanges_senders(exchanges, 0, arrival);
    size_t earliest = ST_NONE;
    for (size_t i = 0; i < sendings.count; i++) {
        const st_entry *sent = sendings.items[i].event;
        size_t origin = inherited_origin(origins, a, sent, b, twins[st_log_index(a, sent)]);
        earliest = origin < earliest ? origin : earliest;
    }
    free(sendings.items);
    return earliest;
}

static const st_entry *next_operator(const st_log *log, size_t *at)
{
    while (*at < log->entries.count)
        if (st_entry_is_work(&log->entries.items[(*at)++]))
            return &log->entries.items[*at - 1];
    return NULL;
}

const st_entry *st_find_varying_event(const st_log *a, const st_log *b)
{
    st_map origins = {0}; /* by storage: the first varying event that its contents come from */
    const st_entry **twins = st_allocate(a->entries.count, sizeof(const st_entry *));
    st_exchanges exchanges;
    st_exchanges_init_alone(&exchanges, a);
    size_t first = ST_NONE;
    size_t found = ST_NONE;
    for (size_t at = 0, other = 0; at < a->entries.count && found == ST_NONE; at++) {
        const st_entry *entry = &a->entries.items[at];
        if ((entry->kind == STEPTRACE_BACKWARD || entry->kind == STEPTRACE_UPDATE) && entry->ordinal >= 0)
            found = inherited_origin(&origins, a, entry, b, st_find_point(b, entry->step, entry->ordinal));
        if (!st_entry_is_work(entry))
            continue;
        const st_entry *twin = twins[at] = next_operator(b, &other);
        if (!event_varies(a, entry, STEPTRACE_WRITE, b, twin))
            continue;
        size_t origin = entry->flags & STEPTRACE_ARRIVAL
                            ? origin_of_sent(&origins, &exchanges, a, entry, b, twins)
                            : inherited_origin(&origins, a, entry, b, twin);
        if (origin == ST_NONE && !event_varies(a, entry, STEPTRACE_READ, b, twin))
            origin = at;
        first = origin < first ? origin : first;
        ST_EACH_VALUE (value, a, entry)
            if (value->role == STEPTRACE_WRITE)
                st_need(st_map_set(&origins, value->storage, origin));
    }
    st_map_free(&origins);
    st_exchanges_free(&exchanges);
    free(twins);
    found = found == ST_NONE ? first : found;
    return found == ST_NONE ? NULL : &a->entries.items[found];
}
