#include "report/report.h"

#include <stdlib.h>

static int by_ordinal(const void *a, const void *b)
{
    int32_t first = (*(const st_entry *const *)a)->ordinal;
    int32_t second = (*(const st_entry *const *)b)->ordinal;
    return (first > second) - (first < second);
}

st_events st_events_in_order(const st_log *log, int64_t step)
{
    st_events events = {0};
    ST_EACH_ENTRY (entry, log)
        if (entry->step == step && st_entry_is_event(entry))
            ST_ADD(events, entry);
    if (events.count)
        qsort(events.items, events.count, sizeof(const st_entry *), by_ordinal);
    return events;
}
