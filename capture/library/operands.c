/* What an event keeps of its operands besides their summaries. */
#include "capture/library/remote.h"

enum {
    MAX_INDEX_BYTES = 16 << 20
};

static bool was_overwritten(const st_log *log, const st_value *read)
{
    for (size_t i = 0; i < log->values.count; i++)
        if (log->values.items[i].role == STEPTRACE_WRITE && log->values.items[i].storage == read->storage &&
            !st_digest_equal(log->values.items[i].summary.digest, read->summary.digest))
            return true;
    return false;
}

static void sample(st_value *value, st_number number, const void *at)
{
    uint64_t copy;
    if (value->flags & STEPTRACE_ON_DEVICE && !st_device_read(&copy, at, st_number_size(number)))
        return;
    value->sample = st_number_read(number, value->flags & STEPTRACE_ON_DEVICE ? &copy : at);
    value->flags |= STEPTRACE_SAMPLED;
}

/* Keeps the first non-finite element that an event wrote, and its operands' elements at that place. */
static void sample_operands(struct steptrace_entry *entry)
{
    st_log *log = &entry->log;
    const st_value *bad = NULL;
    for (size_t i = 0; i < log->values.count && !bad; i++)
        if (log->values.items[i].role == STEPTRACE_WRITE && st_non_finite(&log->values.items[i].summary))
            bad = &log->values.items[i];
    if (!bad)
        return;
    int64_t place[STEPTRACE_MAX_DIMENSIONS];
    st_tensor output = st_entry_tensor(entry, bad);
    st_tensor_coordinates(&output, bad->summary.first_bad, place);
    for (size_t i = 0; i < log->values.count; i++) {
        st_value *value = &log->values.items[i];
        st_tensor tensor = st_entry_tensor(entry, value);
        st_number number = st_value_number(log, value);
        if (number != ST_OPAQUE && st_tensor_same_shape(&tensor, &output) &&
            (value == bad || !was_overwritten(log, value)))
            sample(value, number, st_tensor_at(&tensor, place));
    }
}

bool st_operand_may_be_indices(const st_log *log, const st_value *value, const st_tensor *tensor)
{
    st_number number = st_value_number(log, value);
    return value->role == STEPTRACE_READ && (number == ST_I64 || number == ST_I32) &&
           st_tensor_size(tensor) <= MAX_INDEX_BYTES;
}

static void keep_indices(struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->log.values.count; i++) {
        st_value *value = &entry->log.values.items[i];
        st_tensor tensor = st_entry_tensor(entry, value);
        if (!(value->flags & STEPTRACE_ON_DEVICE) && st_operand_may_be_indices(&entry->log, value, &tensor)) {
            value->flags |= STEPTRACE_STORE;
            st_entry_measure(entry, value, &tensor);
        }
    }
}

void st_operands_explain(struct steptrace_entry *entry)
{
    if (st_entry_row(entry)->flags & STEPTRACE_FAILED)
        keep_indices(entry);
    else if (entry->awaited.count == 0 || st_the_session.blocking)
        sample_operands(entry);
}

static bool is_unchanged(const st_value *values, size_t count, const st_value *write)
{
    for (size_t i = 0; i < count; i++)
        if (values[i].role == STEPTRACE_READ && values[i].storage == write->storage)
            return st_digest_equal(values[i].summary.digest, write->summary.digest);
    return false;
}

void st_operands_prune(st_log *log)
{
    size_t kept = 0;
    for (size_t i = 0; i < log->values.count; i++) {
        const st_value *value = &log->values.items[i];
        bool is_scanned_write = value->role == STEPTRACE_WRITE && value->flags & STEPTRACE_SCANNED;
        if (value->role != ST_DROPPED && !(is_scanned_write && is_unchanged(log->values.items, kept, value)))
            log->values.items[kept++] = *value;
    }
    log->values.count = kept;
    log->entries.items[0].value_count = (uint32_t)kept;
}
