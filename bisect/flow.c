#include "bisect/flow.h"

#include "base/value.h"
#include "replay/exchanges.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PIECES = 1024
};

/* Hyperparameters and modes are text without an address, and are followed by name. */
static bool is_host_state(const st_log *log, const st_value *value)
{
    return value->role == STEPTRACE_RNG || value->flags & STEPTRACE_GENERATOR ||
           (st_value_is_text(log, value) && value->role != STEPTRACE_VARIABLE &&
            value->role != STEPTRACE_INPUT);
}

static uint64_t storage_of(const st_log *log, const st_value *value)
{
    if (value->storage || !is_host_state(log, value))
        return value->storage;
    const char *name = st_log_text(log, value->name);
    return st_hash(name, strlen(name), 0) | 1ULL << 63;
}

static void link_entry(st_flow *flow, st_map *written, const st_entry *entry)
{
    const st_log *log = flow->log;
    ST_EACH_VALUE (value, log, entry) {
        uint64_t storage = storage_of(log, value);
        flow->owners[st_flow_index(flow, value)] = st_log_index(log, entry);
        flow->writes[st_flow_index(flow, value)] = storage ? st_map_get(written, storage) : ST_NONE;
    }
    ST_EACH_VALUE (value, log, entry) {
        uint64_t storage = storage_of(log, value);
        st_map *chains = value->role == STEPTRACE_WRITE ? written : &flow->named;
        bool is_linked = storage && value->role != STEPTRACE_READ && value->role != STEPTRACE_RESYNCED &&
                         !st_entry_is_nested(entry); /* the event around it speaks for it */
        flow->siblings[st_flow_index(flow, value)] = is_linked ? st_map_get(chains, storage) : ST_NONE;
        if (is_linked)
            st_need(st_map_set(chains, storage, st_flow_index(flow, value)));
    }
}

void st_flow_init(st_flow *flow, const st_log *log)
{
    size_t count = log->values.count;
    *flow = (st_flow){
        .log = log,
        .owners = st_allocate(count, sizeof(size_t)),
        .writes = st_allocate(count, sizeof(size_t)),
        .siblings = st_allocate(count, sizeof(size_t)),
    };
    st_map written = {0};
    ST_EACH_ENTRY (entry, log)
        link_entry(flow, &written, entry);
    st_map_free(&written);
}

void st_flow_free(st_flow *flow)
{
    free(flow->owners);
    free(flow->writes);
    free(flow->siblings);
    st_map_free(&flow->named);
    *flow = (st_flow){0};
}

typedef struct {
    uint64_t start, end;
    bool dense;
} span;

static span span_of(const st_log *log, const st_value *value)
{
    if (is_host_state(log, value))
        return (span){0, 1, true};
    st_tensor tensor = st_value_tensor(log, value);
    uint64_t start = (uint64_t)value->offset * value->item_size;
    uint64_t extent = st_tensor_extent(&tensor);
    return (span){start, start + extent, extent == st_tensor_count(&tensor) * value->item_size};
}

static bool overlaps(span a, span b)
{
    return a.start < b.end && b.start < a.end;
}

static bool covers(const st_log *log, const st_value *write, const st_value *value)
{
    span outer = span_of(log, write);
    span inner = span_of(log, value);
    bool is_same_view = write->layout == value->layout && write->dimensions == value->dimensions;
    return outer.start <= inner.start && inner.end <= outer.end && (outer.dense || is_same_view);
}

const st_value *st_flow_next_write(const st_flow *flow, const st_value *value, const st_value *previous)
{
    return previous && covers(flow->log, previous, value) ? NULL
                                                          : st_flow_write_before(flow, value, previous);
}

const st_value *st_flow_write_before(const st_flow *flow, const st_value *value, const st_value *previous)
{
    const st_log *log = flow->log;
    size_t at =
        previous ? flow->siblings[st_flow_index(flow, previous)] : flow->writes[st_flow_index(flow, value)];
    span wanted = span_of(log, value);
    while (at != ST_NONE && !overlaps(span_of(log, &log->values.items[at]), wanted))
        at = flow->siblings[at];
    return at == ST_NONE ? NULL : &log->values.items[at];
}

const st_value *st_flow_last_piece(const st_flow *flow, const st_value *value)
{
    span whole = span_of(flow->log, value);
    span pieces[MOST_PIECES];
    size_t count = 0;
    uint64_t missing = whole.end - whole.start;
    ST_EACH_WRITE (write, flow, value) {
        span piece = span_of(flow->log, write);
        bool is_new = piece.dense && piece.start >= whole.start && piece.end <= whole.end;
        for (size_t i = 0; is_new && i < count; i++)
            is_new = !overlaps(piece, pieces[i]);
        if (!is_new)
            continue;
        pieces[count++] = piece;
        missing -= piece.end - piece.start;
        if (missing == 0 || count == MOST_PIECES)
            return missing ? NULL : write;
    }
    return NULL;
}

static int naming_rank(const st_flow *flow, const st_value *name, bool as_batch)
{
    if (name->flags & STEPTRACE_BATCH && st_flow_owner(flow, name)->kind != STEPTRACE_SNAPSHOT)
        return st_flow_owner(flow, name)->kind == STEPTRACE_FETCH ? 4
               : name->role == STEPTRACE_VARIABLE                 ? 3
                                                                  : 2;
    if (as_batch || name->role == STEPTRACE_LOSS)
        return 0;
    if (name->role != STEPTRACE_VARIABLE)
        return 6;
    return name->flags & STEPTRACE_LONG_LIVED ? 5 : 1;
}

const st_value *st_flow_name(const st_flow *flow, const st_value *value, bool as_batch)
{
    const st_log *log = flow->log;
    const st_value *best = NULL;
    int best_rank = 1;
    for (size_t at = st_map_get(&flow->named, storage_of(log, value)); at != ST_NONE;
         at = flow->siblings[at]) {
        const st_value *name = &log->values.items[at];
        int rank = naming_rank(flow, name, as_batch);
        if (rank >= best_rank && overlaps(span_of(log, name), span_of(log, value))) {
            best = name;
            best_rank = rank;
        }
    }
    return best;
}

const st_value *st_flow_batch_source(const st_flow *flow, const st_value *value)
{
    const st_value *found = NULL;
    while (value) {
        const st_value *name = st_flow_name(flow, value, true);
        found = name ? name : found;
        const st_value *write = st_flow_next_write(flow, value, NULL);
        if (!write || (name && st_flow_owner(flow, name)->kind == STEPTRACE_FETCH))
            break;
        value = NULL;
        ST_EACH_VALUE (read, flow->log, st_flow_owner(flow, write))
            if (st_flow_feeds(read, write) && (!value || read->summary.peak > value->summary.peak))
                value = read;
    }
    return found;
}

bool st_flow_is_leftover(const st_flow *flow, const st_value *read)
{
    const st_value *last = read->flags & STEPTRACE_SCANNED ? st_flow_next_write(flow, read, NULL) : NULL;
    if (last && st_flow_owner(flow, last)->flags & STEPTRACE_UNWRITTEN)
        ST_EACH_VALUE (write, flow->log, st_flow_owner(flow, read))
            if (write->role == STEPTRACE_WRITE && write->storage == read->storage)
                return true;
    return false;
}

bool st_flow_brings_in_data(const st_log *log, const st_entry *entry)
{
    const char *name = st_log_text(log, entry->name);
    if (entry->kind == STEPTRACE_OPERATOR)
        return strcmp(name, "aten.lift_fresh") == 0;
    if (entry->kind != STEPTRACE_COPY)
        return entry->kind == STEPTRACE_KERNEL && entry->phase == STEPTRACE_PHASE_DATA && !entry->stream;
    return strstr(name, "Memcpy") && entry->value_count &&
           log->values.items[entry->first_value].role != STEPTRACE_READ;
}

bool *st_flow_slice(const st_flow *flow, const st_entry *root)
{
    const st_log *log = flow->log;
    bool *slice = st_allocate(log->entries.count, sizeof *slice);
    slice[st_log_index(log, root)] = true;
    st_exchanges exchanges;
    st_exchanges_init_alone(&exchanges, log);
    for (size_t i = st_log_index(log, root) + 1; i-- > 0;) {
        if (!slice[i])
            continue;
        ST_EACH_VALUE (read, log, &log->entries.items[i])
            if (read->role != STEPTRACE_WRITE)
                ST_EACH_WRITE (write, flow, read)
                    slice[flow->owners[st_flow_index(flow, write)]] = true;
        st_sendings sendings = st_exchanges_senders(&exchanges, 0, &log->entries.items[i]);
        for (size_t j = 0; j < sendings.count; j++)
            slice[st_log_index(log, sendings.items[j].event)] = true;
        free(sendings.items);
    }
    st_exchanges_free(&exchanges);
    return slice;
}

bool st_flow_is_read_later(const st_flow *flow, const st_entry *event, const bool *slice)
{
    const st_log *log = flow->log;
    ST_EACH_VALUE (given, log, event) {
        for (const st_entry *later = event + 1;
             given->flags & STEPTRACE_SCANNED && later < log->entries.items + log->entries.count; later++) {
            ST_EACH_VALUE (read, log, later) {
                if (read->storage != given->storage || read->role == STEPTRACE_WRITE ||
                    !slice[st_log_index(log, later)])
                    continue;
                const st_value *last = st_flow_next_write(flow, read, NULL);
                if (!last || st_flow_owner(flow, last) < event)
                    return true;
            }
        }
    }
    return false;
}
