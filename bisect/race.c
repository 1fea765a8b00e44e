#include "bisect/race.h"

#include "base/value.h"
#include "bisect/align.h"
#include "bisect/flow.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    st_flow flow; /* of the blocking replay, whose order is that of the launches */
    const st_log *other;
    size_t *twins;
} pair;

bool st_has_several_streams(const st_log *log)
{
    uint64_t seen = 0;
    ST_EACH_ENTRY (entry, log) {
        if (!st_entry_is_work(entry) || !entry->stream)
            continue;
        if (seen && entry->stream != seen)
            return true;
        seen = entry->stream;
    }
    return false;
}

static const st_value *twin_of(const pair *self, const st_value *value)
{
    const st_log *log = self->flow.log;
    const st_entry *entry = st_flow_owner(&self->flow, value);
    size_t at = self->twins[st_log_index(log, entry)];
    return at == ST_NONE ? NULL
                         : st_value_twin(self->other, &self->other->entries.items[at], log, value,
                                         st_flow_index(&self->flow, value) - entry->first_value);
}

static bool is_equal(const st_value *a, const st_value *b)
{
    return a && b && st_digest_equal(a->summary.digest, b->summary.digest);
}

/* It differs between the replays, and not because what was written for it does. */
static bool saw_something_else(const pair *self, const st_value *read)
{
    const st_value *twin = twin_of(self, read);
    if (!twin || is_equal(read, twin) || st_flow_is_leftover(&self->flow, read))
        return false;
    const st_value *last = st_flow_next_write(&self->flow, read, NULL);
    if (last && is_equal(last, read) && twin_of(self, last)) /* this holds in a nondeterministic job too */
        return !is_equal(twin_of(self, last), twin);
    ST_EACH_WRITE (write, &self->flow, read)
        if (twin_of(self, write) && !is_equal(write, twin_of(self, write)))
            return false;
    return true;
}

static bool is_elsewhere(const st_entry *other, const st_entry *entry)
{
    return other->stream && other->stream != entry->stream;
}

/* The write on another stream that the read came too early for, or else too late for. */
static const st_entry *find_rival(const pair *self, const st_entry *reader, const st_value *read)
{
    const st_log *log = self->flow.log;
    ST_EACH_WRITE (write, &self->flow, read)
        if (is_elsewhere(st_flow_owner(&self->flow, write), reader))
            return st_flow_owner(&self->flow, write);
    for (const st_entry *later = reader + 1; later < log->entries.items + log->entries.count; later++)
        ST_EACH_VALUE (write, log, later)
            if (st_entry_is_work(later) && write->role == STEPTRACE_WRITE && write->storage == read->storage)
                return is_elsewhere(later, reader) ? later : NULL;
    return NULL;
}

static st_finding describe(const pair *self, const st_entry *reader, const st_value *read,
                           const st_entry *rival)
{
    const st_log *log = self->flow.log;
    const st_value *known = st_flow_name(&self->flow, read, false);
    const char *name = st_log_text(log, known ? known->name : read->name);
    char *other = st_describe_event(log, rival);
    char *summary = st_format(rival < reader ? "reads %s on stream %" PRIu64
                                               " without waiting for stream %" PRIu64 ", where %s writes it"
                                             : "reads %s on stream %" PRIu64 ", and stream %" PRIu64
                                               " does not wait for that before %s overwrites it",
                              name, reader->stream, rival->stream, other);
    free(other);
    st_finding finding = st_finding_at("race", log, reader, summary);
    finding.tensor = st_format("%s", name);
    ST_ADD(finding.details, st_format("it reads other bytes when each launch is waited for"));
    return finding;
}

bool st_find_race(const st_log *blocking, const st_log *on_stream, st_finding *finding)
{
    pair self = {.other = on_stream, .twins = st_allocate(blocking->entries.count, sizeof(size_t))};
    size_t *others = st_allocate(on_stream->entries.count, sizeof *others);
    st_align_events(blocking, on_stream, self.twins, others);
    st_flow_init(&self.flow, blocking);
    bool found = false;
    ST_EACH_ENTRY (entry, blocking) {
        ST_EACH_VALUE (read, blocking, entry) {
            /* Others may be writing another part of such an allocation. */
            if (found || !st_entry_is_work(entry) || !entry->stream || read->role != STEPTRACE_READ ||
                st_value_is_anonymous(blocking, read) || !saw_something_else(&self, read))
                continue;
            const st_entry *rival = find_rival(&self, entry, read);
            if ((found = rival != NULL))
                *finding = describe(&self, entry, read, rival);
        }
    }
    st_flow_free(&self.flow);
    free(self.twins);
    free(others);
    return found;
}
