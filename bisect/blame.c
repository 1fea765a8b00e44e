#include "bisect/blame.h"

static const st_entry *parent_of(const st_log *log, const st_entry *entry)
{
    /* It is logged after its children, unless it never ended. */
    const st_entry *first = log->entries.items;
    for (const st_entry *other = entry; other < first + log->entries.count && other->step == entry->step;
         other++)
        if (st_entry_is_event(other) && other->ordinal == entry->parent)
            return other;
    for (const st_entry *other = entry; other > first && other[-1].step == entry->step; other--)
        if (st_entry_is_event(other - 1) && other[-1].ordinal == entry->parent)
            return other - 1;
    return NULL;
}

const st_entry *st_outermost_event(const st_log *log, const st_entry *entry)
{
    for (const st_entry *parent;
         st_entry_is_nested(entry) && (parent = parent_of(log, entry)) && parent->ordinal < entry->ordinal;)
        entry = parent;
    return entry;
}

static const st_value *worst_write(const st_log *log, const st_entry *event)
{
    const st_value *first = NULL;
    ST_EACH_VALUE (value, log, event) {
        if (value->role == STEPTRACE_WRITE && st_non_finite(&value->summary))
            return value;
        first = first || value->role != STEPTRACE_WRITE ? first : value;
    }
    return first;
}

/* How well a kernel explains a result: 0 if it did not touch it, and 2 if it left it non-finite. */
static int share_in(const st_log *log, const st_entry *kernel, const st_value *result)
{
    ST_EACH_VALUE (value, log, kernel)
        if (result && value->storage == result->storage)
            return st_non_finite(&value->summary) ? 2 : 1;
    return 0;
}

const st_entry *st_blamed_kernel(const st_log *log, const st_entry *event, size_t *doubtful)
{
    *doubtful = 0;
    const st_value *result = worst_write(log, event);
    const st_entry *best = NULL;
    int best_share = -1;
    size_t count = 0;
    const st_entry *outermost = st_outermost_event(log, event);
    ST_EACH_ENTRY (kernel, log) {
        if (kernel->step != event->step || kernel->kind != STEPTRACE_KERNEL ||
            kernel->parent < event->ordinal ||
            (kernel->parent != event->ordinal &&
             (outermost != event || st_outermost_event(log, kernel) != event)))
            continue;
        int share = share_in(log, kernel, result);
        count++;
        if (share > best_share || (share == best_share && share < 2)) {
            best = kernel;
            best_share = share;
        }
    }
    *doubtful = count > 1 && best_share == 0 ? count : 0;
    return best || event->kind != STEPTRACE_KERNEL ? best : event;
}
