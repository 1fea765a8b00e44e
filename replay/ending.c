#include "replay/ending.h"

#include "replay/replay.h"
#include "store/cursor.h"

#include <math.h>

/* A kill counts as the end of a hang after this much silence, in seconds and in the longest pause before. */
static const double least_silence = 3;
static const double least_pauses = 20;
static const double most_patience = 300;

static bool was_killed(const st_trace *trace, const st_log *records)
{
    const st_entry *failure = st_find_entry(records, -1, STEPTRACE_FAILURE);
    int64_t signal = st_trace_figure(&trace->end, "signal", 0);
    int64_t status = st_trace_figure(&trace->end, "status", 0);
    signal = status > 128 ? status - 128 : signal;
    return failure ? strcmp(st_log_text(records, failure->name), "KeyboardInterrupt") == 0
                   : signal && !st_is_crash(signal);
}

double st_hang_patience(const st_trace *trace, const st_log *records)
{
    const st_log *end = trace->stall.entries.count ? &trace->stall : &trace->end;
    const st_entry *last = NULL;
    double pause = 0;
    ST_EACH_ENTRY (entry, records) {
        if (entry->kind < STEPTRACE_ORIGIN)
            continue;
        pause = fmax(pause, last ? (double)(entry->time - last->time) / ST_SECOND : 0);
        last = entry;
    }
    if (!last || end->entries.count == 0)
        return 0;
    double silence = fmax(0, (double)(end->entries.items[0].time - last->time) / ST_SECOND);
    bool hung = end == &trace->stall ||
                (was_killed(trace, records) && silence > least_silence + least_pauses * pause);
    return hung ? 1 + 2 * pause + fmin(silence, most_patience) : 0;
}

static uint64_t key_of(const st_entry *entry)
{
    return (uint64_t)entry->step << 32 | (uint32_t)entry->ordinal;
}

void st_settle_unfinished(st_log *log, const st_pulse *pulse)
{
    st_map finished = {0};
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_event(entry) && !(entry->flags & STEPTRACE_UNFINISHED))
            st_need(st_map_set(&finished, key_of(entry), 0));
    size_t kept = 0;
    ST_EACH_ENTRY (entry, log)
        if (!(entry->flags & STEPTRACE_UNFINISHED) || st_map_get(&finished, key_of(entry)) == ST_NONE)
            log->entries.items[kept++] = *entry;
    log->entries.count = kept;
    st_map_free(&finished);
    if (!pulse->line || kept == 0)
        return;
    st_pulse copy = *pulse; /* the job may have been killed as it wrote */
    copy.file[sizeof copy.file - 1] = copy.code[sizeof copy.code - 1] = '\0';
    int64_t step = log->entries.items[kept - 1].step;
    st_entry line = {.step = copy.step > step ? copy.step : step,
                     .kind = STEPTRACE_LINE,
                     .phase = copy.phase,
                     .micro_batch = copy.micro_batch,
                     .ordinal = -1,
                     .parent = -1,
                     .line = copy.line};
    line.file = st_log_intern(log, copy.file);
    line.code = st_log_intern(log, copy.code);
    st_log_add_entry(log, line);
    st_need(!log->exhausted);
}

const st_entry *st_find_flagged_event(const st_log *log, uint32_t flag)
{
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_event(entry) && entry->flags & flag)
            return entry;
    return NULL;
}

const st_entry *st_find_unfinished(const st_log *log)
{
    for (size_t i = log->entries.count; i-- > 0;)
        if (log->entries.items[i].flags & STEPTRACE_UNFINISHED)
            return &log->entries.items[i];
    return NULL;
}
