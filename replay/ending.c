#include "replay/ending.h"

#include "base/crashes.h"
#include "replay/replay.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <math.h>
#include <signal.h>

/* A kill counts as the end of a hang after this much silence, in seconds and in the longest pause before. */
static const double least_silence = 3;
static const double least_pauses = 20;
static const double most_patience = 300;

static bool is_interrupt(const st_log *log, const st_entry *failure)
{
    return strcmp(st_log_text(log, failure->name), "KeyboardInterrupt") == 0;
}

bool st_is_communication_error(const st_log *log, const st_entry *failure)
{
    const char *message = st_log_text(log, failure->error);
    return fnmatch("@(Dist@(Backend|Network|Store|)Error:*|*@(gloo/transport/|ProcessGroupGloo|NCCL error|"
                   "NCCL communicator was aborted|monitoredBarrier|Application timeout caused)*)",
                   message, FNM_EXTMATCH) == 0 &&
           fnmatch("*@(out of memory|unhandled cuda error|invalid argument|invalid usage)*", message,
                   FNM_EXTMATCH) != 0;
}

bool st_is_own_failure(const st_log *log, const st_entry *failure)
{
    return failure && !is_interrupt(log, failure) && !st_is_communication_error(log, failure);
}

/* A launcher's status does not say how each of its ranks ended. */
static bool was_killed(const st_trace *trace, const st_log *records)
{
    const st_entry *failure = st_find_entry(records, -1, STEPTRACE_FAILURE);
    if (failure || trace->world_size > 1)
        return !st_is_own_failure(records, failure);
    int64_t signal = st_ending_signal(trace);
    return signal && !st_signal_is_crash(signal);
}

int64_t st_ending_signal(const st_trace *trace)
{
    int64_t status = st_trace_figure(&trace->end, "status", 0);
    return status > 128 && status < 128 + NSIG ? status - 128 : st_trace_figure(&trace->end, "signal", 0);
}

int64_t st_interrupted_at(const st_trace *trace)
{
    return st_trace_figure(&trace->end, "interrupted", INT64_MAX);
}

void st_pace_add(st_pace *pace, const st_entry *entry)
{
    if (entry->kind < STEPTRACE_ORIGIN && entry->kind != STEPTRACE_ISSUED)
        return;
    pace->pause = fmax(pace->pause, pace->last ? (double)(entry->time - pace->last) / ST_SECOND : 0);
    pace->last = entry->time;
}

st_pace st_pace_of(const st_log *records)
{
    st_pace pace = {0};
    ST_EACH_ENTRY (entry, records)
        st_pace_add(&pace, entry);
    return pace;
}

bool st_is_long_silence(st_pace pace, int64_t until)
{
    return (double)(until - pace.last) / ST_SECOND > least_silence + least_pauses * pace.pause;
}

double st_hang_patience(const st_trace *trace, const st_log *records)
{
    const st_log *end = trace->stall.entries.count ? &trace->stall : &trace->end;
    st_pace pace = st_pace_of(records);
    if (!pace.last || (end->entries.count == 0 && trace->world_size == 1))
        return 0;
    int64_t until = end->entries.count ? end->entries.items[0].time : st_wall_time();
    bool hung = end == &trace->stall || (was_killed(trace, records) && st_is_long_silence(pace, until));
    return hung ? 1 + 2 * pace.pause + fmin(fmax(0, (double)(until - pace.last) / ST_SECOND), most_patience)
                : 0;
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
