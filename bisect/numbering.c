#include "bisect/numbering.h"

#include "bisect/align.h"
#include "replay/tape.h"

#include <stdlib.h>

int64_t st_count_events(const st_log *log, int64_t step)
{
    int64_t count = 0;
    ST_EACH_ENTRY (entry, log)
        count += entry->step == step && st_entry_is_work(entry);
    return count;
}

int64_t st_event_number(const st_log *log, const st_entry *event)
{
    int64_t before = 0;
    ST_EACH_ENTRY (entry, log)
        before += entry->step == event->step && st_entry_is_work(entry) && entry->ordinal < event->ordinal;
    return before;
}

/* Events are logged as they end, which on several threads is not the order in which they began. */
const st_entry *st_numbered_event(const st_log *log, int64_t step, int64_t number)
{
    st_map by_ordinal = st_index_work(log, step);
    size_t found = ST_NONE;
    for (size_t ordinal = 0; number >= 0 && ordinal < log->entries.count; ordinal++) {
        found = st_map_get(&by_ordinal, ordinal);
        number -= found != ST_NONE;
    }
    st_map_free(&by_ordinal);
    return number < 0 && found != ST_NONE ? &log->entries.items[found] : NULL;
}

static const st_entry *if_named_by(const st_log *log, const st_entry *event, const st_finding *finding)
{
    const char *name = event && event->kind == STEPTRACE_KERNEL ? finding->kernel : finding->op;
    return event && name && strcmp(name, st_log_text(log, event->name)) == 0 ? event : NULL;
}

/* Replays differ in whether they run a data loader's operators, and what precedes the loop's top. */
const st_entry *st_event_of_finding(const st_log *log, const st_finding *finding)
{
    if (finding->event < 0)
        return NULL;
    int64_t extra = st_count_events(log, finding->step) - finding->events;
    const st_entry *from_start =
        if_named_by(log, st_numbered_event(log, finding->step, finding->event), finding);
    if (from_start && extra == 0)
        return from_start;
    const st_log *own = &finding->evidence.log;
    const st_entry *known = st_numbered_event(own, finding->step, finding->event);
    if (known)
        return st_aligned_event(log, own, known);
    const st_entry *from_end =
        if_named_by(log, st_numbered_event(log, finding->step, finding->event + extra), finding);
    if (from_start && from_start->line == finding->source.line)
        return from_start;
    return from_end && from_end->line == finding->source.line ? from_end : NULL;
}

static int64_t start_of(const st_log *replay)
{
    ST_EACH_ENTRY (entry, replay)
        if (entry->kind == STEPTRACE_SNAPSHOT && !(entry->flags & STEPTRACE_WARM_UP))
            return entry->step;
    return -1;
}

static bool has_snapshot(const st_trace *trace, int64_t step)
{
    return trace->ranks.count && st_rank_has_snapshot(trace->ranks.items, step);
}

void st_number_as_saved(st_request *request, const st_saved *saved, const st_trace *trace)
{
    int64_t step = request->last;
    const st_finding *finding = st_verdict_finding_in(&saved->verdict, step, -1);
    if (!finding || finding->event < 0 || request->first != step || step == 0)
        return;
    if (start_of(&finding->evidence.log) == step)
        request->from_top = true;
    else if (has_snapshot(trace, step) && !has_snapshot(trace, step - 1))
        request->first = step - 1;
}
