#include "bisect/stopped.h"

#include "base/crashes.h"
#include "base/text.h"
#include "base/value.h"
#include "bisect/blame.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_BUFFERS_SHOWN = 8
};

const st_entry *st_find_stop(const st_replay *replay)
{
    const st_entry *stop = st_find_flagged_event(&replay->log, STEPTRACE_FAULTED);
    if (stop || !(replay->timed_out || st_signal_is_crash(replay->signal)))
        return stop;
    stop = st_find_unfinished(&replay->log);
    return stop ? stop : st_find_entry(&replay->log, -1, STEPTRACE_LINE);
}

char *st_sanitizer_command(const char *trace, int64_t step)
{
    char number[32];
    snprintf(number, sizeof number, "%" PRId64, step);
    return st_quote((const char *[]){"steptrace", "replay", trace, "--step", number, "--under",
                                     "compute-sanitizer --tool memcheck", NULL});
}

static void add_operands(st_finding *finding, const st_log *log, const st_entry *event)
{
    size_t count = 0;
    ST_EACH_VALUE (value, log, event) {
        st_tensor tensor = st_value_tensor(log, value);
        if (value->role != STEPTRACE_READ || ++count > MOST_BUFFERS_SHOWN)
            continue;
        bool is_integer = st_number_is_integer(st_value_number(log, value));
        st_short reach = {""};
        if (is_integer)
            snprintf(reach.text, sizeof reach.text, ", which reaches %.0f", value->summary.peak);
        ST_ADD(finding->details, st_format("it is given %s: %s%s%s", st_log_text(log, value->name),
                                           st_log_text(log, value->dtype),
                                           st_show_list(tensor.layout, tensor.dimensions).text, reach.text));
    }
}

static void add_arguments(st_finding *finding, const st_log *log, const st_entry *event)
{
    const char *detail = st_log_text(log, event->detail);
    const char *symbol = strstr(detail, ", \"pointers\"");
    if (*detail)
        ST_ADD(finding->details, st_format("its arguments: %.*s%s", symbol ? (int)(symbol - detail) : 400,
                                           detail, symbol ? "}" : ""));
}

static char *summarise_stop(const st_replay *replay, const st_entry *stop)
{
    const st_log *log = &replay->log;
    bool is_event = stop->kind != STEPTRACE_LINE;
    if (stop->flags & STEPTRACE_FAULTED)
        return st_format(stop->name ? "faulted with %s"
                                    : "work that was not observed faulted before this line, with %s",
                         st_log_text(log, stop->error));
    if (replay->stalled)
        return st_format(
            is_event ? "began and never finished"
                     : "this line never finished, and it runs no operator or kernel that was observed");
    if (replay->timed_out)
        return st_format("the step goes on and on: this was running when its replay was ended");
    return st_format(is_event ? "crashed with SIG%s"
                              : "the process got SIG%s here, outside any operator or kernel",
                     sigabbrev_np(replay->signal));
}

st_finding st_describe_stop(const st_replay *replay, const st_entry *stop, const char *trace)
{
    const st_log *log = &replay->log;
    bool is_fault = stop->flags & STEPTRACE_FAULTED || !replay->timed_out;
    st_entry line = *stop;
    line.kind = STEPTRACE_LINE;
    st_finding finding = st_finding_at(is_fault ? "fault" : "stuck", log, stop->name ? stop : &line,
                                       summarise_stop(replay, stop));
    for (size_t i = 0; is_fault && i < replay->output.count; i++) {
        if (!strstr(replay->output.items[i], "Assertion"))
            continue;
        ST_ADD(finding.details, st_format("%.400s", replay->output.items[i]));
        break;
    }
    const st_entry *crash =
        is_fault && st_signal_is_crash(replay->signal) ? st_find_entry(log, -1, STEPTRACE_LINE) : NULL;
    if (crash && (crash->line != stop->line || crash->file != stop->file) &&
        !(stop->flags & STEPTRACE_FAULTED))
        ST_ADD(finding.details, st_format("the crash is at %s:%d   %s", st_log_text(log, crash->file),
                                          crash->line, st_log_text(log, crash->code)));
    if (stop->name) {
        add_arguments(&finding, log, stop);
        add_operands(&finding, log, st_outermost_event(log, stop));
    }
    if (stop->flags & STEPTRACE_FAULTED) {
        char *command = st_sanitizer_command(trace, stop->step);
        ST_ADD(finding.details, st_format("for the thread and the address: %s", command));
        free(command);
    }
    return finding;
}

/* A caller that tries another way does so straight away. */
static bool was_retried(const st_log *log, const st_entry *call)
{
    for (const st_entry *next = call + 1; next < log->entries.items + log->entries.count; next++) {
        bool is_sibling = st_entry_is_event(next) && next->step == call->step && next->parent == call->parent;
        if (is_sibling && st_entry_is_nested(call) && !(next->flags & STEPTRACE_FAILED))
            return true;
        if (is_sibling && !st_entry_is_nested(call))
            return next->kind == call->kind && st_status_invites_retry(st_log_text(log, call->error));
        if (st_entry_is_event(next) && next->ordinal == call->parent)
            break;
    }
    return false;
}

/* The driver refuses a grid without blocks, which had nothing to do anyway. */
static bool is_empty_launch(const st_log *log, const st_entry *entry)
{
    return fnmatch("{\"grid\": \\[*(+([0-9]), )0[],]*", st_log_text(log, entry->detail), FNM_EXTMATCH) == 0;
}

const st_entry *st_find_ignored_error(const st_flow *flow, const bool *slice)
{
    const st_log *log = flow->log;
    ST_EACH_ENTRY (entry, log) {
        if (entry->kind < STEPTRACE_KERNEL || !(entry->flags & STEPTRACE_FAILED) ||
            entry->flags & STEPTRACE_FAULTED || is_empty_launch(log, entry))
            continue;
        const st_entry *outermost = st_outermost_event(log, entry);
        if (outermost != entry && outermost->flags & STEPTRACE_FAILED)
            continue;
        /* A launch that was refused changed nothing, so it is what it was given that may have been used. */
        bool is_used =
            !slice || slice[st_log_index(log, outermost)] || st_flow_is_read_later(flow, entry, slice);
        if (is_used && !was_retried(log, entry))
            return entry;
    }
    return NULL;
}

st_finding st_describe_library_error(const st_log *log, const st_entry *call)
{
    bool raised =
        st_outermost_event(log, call) != call && st_outermost_event(log, call)->flags & STEPTRACE_FAILED;
    st_finding finding =
        st_finding_at("library_error", log, call,
                      st_format("%.200s failed%s: %s", st_log_text(log, call->name),
                                raised ? "" : ", and the job went on", st_log_text(log, call->error)));
    add_arguments(&finding, log, call);
    return finding;
}
