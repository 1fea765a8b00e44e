#include "bisect/fresh.h"

#include "base/text.h"
#include "base/value.h"
#include "bisect/align.h"
#include "replay/exchanges.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

/* Where a storage's dependence on the fill comes from. */
typedef struct {
    const st_entry *allocation;
    const st_entry
        *reader; /* the first to carry it to other memory, or NULL while it is still where it was */
    const st_value *read;
    bool poisons; /* zeros make the reader's result non-finite too, and a GPU's NaNs all have the same bits */
} origin;

typedef struct {
    const st_log *log, *other;
    bool is_deterministic;
    size_t *twins;
    st_exchanges exchanges;
    st_map by_storage;
    ST_ARRAY(origin) origins;
} tracer;

static bool differs(const tracer *self, const st_entry *entry, const st_value *value, const st_entry *twin)
{
    size_t position = (size_t)(value - self->log->values.items) - entry->first_value;
    const st_value *other = st_value_twin(self->other, twin, self->log, value, position);
    if (!other && value->flags & STEPTRACE_SCANNED) /* there, the kernel left it as it was */
        other = st_value_find(self->other, twin, STEPTRACE_READ, st_log_text(self->log, value->name));
    if (!other)
        return false;
    return self->is_deterministic ? !st_value_same(self->log, value, self->other, other)
                                  : value->summary.nans > other->summary.nans;
}

static bool writes(const st_log *log, const st_entry *entry, uint64_t storage)
{
    ST_EACH_VALUE (value, log, entry)
        if (value->role == STEPTRACE_WRITE && value->storage == storage)
            return true;
    return false;
}

static bool makes_non_finite(const st_log *log, const st_entry *entry)
{
    bool makes = false;
    ST_EACH_VALUE (value, log, entry) {
        if (value->role != STEPTRACE_WRITE && st_non_finite(&value->summary))
            return false;
        makes |= st_non_finite(&value->summary) != 0;
    }
    return makes;
}

/* What has spread already counts most, and least what the event is filling in piece by piece. */
static origin inherit(const tracer *self, const st_entry *entry, const st_entry *twin, const st_value *write)
{
    origin best = {0};
    int best_weight = 0;
    ST_EACH_VALUE (value, self->log, entry) {
        size_t at = !self->origins.items || value->role == STEPTRACE_WRITE
                        ? ST_NONE
                        : st_map_get(&self->by_storage, value->storage);
        if (at == ST_NONE || (write && value->item >= 0 && write->item >= 0 && value->item != write->item))
            continue;
        origin found = self->origins.items[at];
        if (!differs(self, entry, value, twin) && !(found.poisons && st_non_finite(&value->summary)))
            continue;
        bool stays = write && writes(self->log, entry, value->storage);
        int weight = found.reader ? 3 : stays ? 1 : 2;
        if (!found.reader && !(stays && value->storage == write->storage))
            found = (origin){found.allocation, entry, value, makes_non_finite(self->other, twin)};
        if (weight > best_weight || (weight == best_weight && found.reader < best.reader)) {
            best = found;
            best_weight = weight;
        }
    }
    return best;
}

/* A collective's result holds what this rank put into it. */
static origin inherit_from_sent(const tracer *self, const st_entry *arrival)
{
    st_sendings sendings = st_exchanges_senders(&self->exchanges, 0, arrival);
    origin found = {0};
    for (size_t i = 0; i < sendings.count && !found.allocation; i++) {
        const st_entry *sent = sendings.items[i].event;
        size_t twin = self->twins[st_log_index(self->log, sent)];
        if (twin != ST_NONE)
            found = inherit(self, sent, &self->other->entries.items[twin], NULL);
    }
    free(sendings.items);
    return found;
}

static void follow_writes(tracer *self, const st_entry *entry, const st_entry *twin)
{
    ST_EACH_VALUE (write, self->log, entry) {
        if (write->role != STEPTRACE_WRITE || !write->storage)
            continue;
        bool is_same = !differs(self, entry, write, twin);
        if (is_same && !st_non_finite(&write->summary))
            continue;
        origin found = entry->flags & STEPTRACE_UNWRITTEN ? (origin){.allocation = entry}
                       : entry->flags & STEPTRACE_ARRIVAL ? inherit_from_sent(self, entry)
                                                          : inherit(self, entry, twin, write);
        if (is_same && !found.poisons)
            continue;
        st_need(
            st_map_set(&self->by_storage, write->storage, found.allocation ? self->origins.count : ST_NONE));
        ST_ADD(self->origins, found);
    }
}

/* A number that only went to the host, as for logging, counts if the replays then ended differently. */
static origin trace(tracer *self)
{
    origin on_host = {0};
    bool same_path = true;
    ST_EACH_ENTRY (entry, self->log) {
        bool is_result = (entry->kind == STEPTRACE_BACKWARD || entry->kind == STEPTRACE_UPDATE) &&
                         !(entry->flags & STEPTRACE_WARM_UP);
        size_t at = self->twins[st_log_index(self->log, entry)];
        const st_entry *twin = is_result ? st_twin_point(self->log, entry, self->other)
                               : st_entry_is_work(entry) && at != ST_NONE ? &self->other->entries.items[at]
                                                                          : NULL;
        same_path &= twin || !(is_result || st_entry_is_work(entry));
        if (!twin)
            continue;
        bool failed =
            (entry->flags ^ twin->flags) & (STEPTRACE_FAILED | STEPTRACE_UNFINISHED); /* in just one */
        origin found = is_result || failed || entry->flags & STEPTRACE_HOST_READ
                           ? inherit(self, entry, twin, NULL)
                           : (origin){0};
        if (found.allocation && (is_result || failed))
            return found;
        on_host = found.allocation && same_path ? found : on_host;
        follow_writes(self, entry, twin);
    }
    bool same_ending = same_path && self->log->entries.count == self->other->entries.count;
    return same_ending ? (origin){0} : on_host;
}

static st_finding describe(const st_log *log, origin found)
{
    /* An operator's line is where the fix goes. A trainer's scratch buffer was made long before. */
    bool at_allocation = found.allocation->kind == STEPTRACE_OPERATOR || !st_entry_is_event(found.reader);
    const char *name = st_log_text(log, found.read->name);
    char *summary = at_allocation
                        ? st_format("allocated memory of which a part was read before anything wrote it")
                        : st_format("reads %s, of which nothing has written a part in this step", name);
    st_finding finding =
        st_finding_at("uninitialised_read", log, at_allocation ? found.allocation : found.reader, summary);
    finding.tensor = at_allocation ? NULL : st_format("%s", name);
    char *reader = st_entry_is_event(found.reader) ? st_describe_event(log, found.reader)
                                                   : st_format("%s", st_point_name(found.reader->kind));
    st_tensor tensor = st_value_tensor(log, found.read);
    if (found.read->summary.nans)
        ST_ADD(finding.details,
               st_format("%" PRIu64 " of the %" PRIu64 " elements of %s%s are unwritten when %s reads them",
                         found.read->summary.nans, st_tensor_count(&tensor),
                         st_log_text(log, found.read->dtype),
                         st_show_list(tensor.layout, tensor.dimensions).text, reader));
    else
        ST_ADD(finding.details, st_format("%s is the first to read it", reader));
    free(reader);
    ST_ADD(finding.details, st_format("the step's results change when fresh memory is filled differently"));
    return finding;
}

bool st_find_uninitialised_read(const st_log *ones, const st_log *zeros, bool is_deterministic,
                                st_finding *finding)
{
    tracer self = {ones, zeros, is_deterministic, .twins = st_allocate(ones->entries.count, sizeof(size_t))};
    size_t *others = st_allocate(zeros->entries.count, sizeof *others);
    st_align_events(ones, zeros, self.twins, others);
    st_exchanges_init_alone(&self.exchanges, ones);
    origin found = trace(&self);
    if (found.allocation)
        *finding = describe(ones, found);
    free(others);
    free(self.twins);
    free(self.origins.items);
    st_exchanges_free(&self.exchanges);
    st_map_free(&self.by_storage);
    return found.allocation != NULL;
}
