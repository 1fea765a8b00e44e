#include "bisect/saved.h"

#include "base/value.h"
#include "bisect/curves.h"
#include "replay/surroundings.h"
#include "store/baseline.h"
#include "store/cursor.h"
#include "store/verdicts.h"

#include <stdlib.h>

/* The file holds the verdict's entries, then this part, the good run's likeness, and the evidence. */
static const char about_part[] = "about";

static void add_excerpt(st_finding *finding, st_trace *trace)
{
    const st_rank *rank = st_trace_rank(trace, finding->rank);
    const st_source *source = &finding->source;
    st_log launch = {0};
    st_error ignored = {0};
    if (!finding->excerpt.lines.count && source->file && trace->ranks.count &&
        st_read_steps(trace, rank ? rank : trace->ranks.items, 0, 0, &launch, &ignored))
        finding->excerpt =
            st_excerpt_read(st_recorded_directory(&launch), source->file, source->line, source->code);
    st_log_free(&launch);
}

/* The bisection has read both runs, so a failure here is one of a job that goes on, and costs only a curve.
 */
static st_log likeness_of(st_trace *good, st_trace *bad, const st_verdict *verdict)
{
    st_log likeness = {0};
    st_outcome outcome = {0};
    st_error ignored = {0};
    if (good && st_outcome_read(&outcome, bad, &ignored))
        st_likeness_read(&likeness, good, st_focus_of(verdict, &outcome), &ignored);
    st_outcome_free(&outcome);
    return likeness;
}

static void add_about(st_log *log, const st_trace *trace, const st_trace *good, const st_evidence *evidence)
{
    st_log_add_entry(log, (st_entry){.kind = ST_VERDICT_ENTRY,
                                     .time = st_wall_time(),
                                     .parent = -1,
                                     .name = st_log_intern(log, about_part)});
    st_log_add_number(log, STEPTRACE_SETTING, "running", trace->running);
    st_log_add_number(log, STEPTRACE_SETTING, "ranks", (int64_t)trace->ranks.count);
    st_log_add_number(log, STEPTRACE_SETTING, "cause", (int64_t)evidence->cause);
    if (good) {
        st_log_add_text(log, STEPTRACE_NOTE, "good_name", good->store.shown);
        st_log_add_text(log, STEPTRACE_NOTE, "good_run", good->store.run);
    }
}

void st_verdict_save(st_verdict *verdict, st_trace *trace, st_trace *good)
{
    static const st_evidence none;
    if (st_trace_is_baseline(trace)) /* it may be committed */
        return;
    const st_evidence *evidence = verdict->findings.count ? &verdict->findings.items[0].evidence : &none;
    for (size_t i = 0; i < verdict->findings.count; i++)
        add_excerpt(&verdict->findings.items[i], trace);
    st_log log = {0};
    st_verdict_to_log(&log, verdict);
    add_about(&log, trace, good, evidence);
    st_log likeness = likeness_of(good, trace, verdict);
    st_log_add_number(&log, STEPTRACE_SETTING, "likeness", (int64_t)likeness.entries.count);
    st_log_copy_all(&log, &likeness);
    st_log_copy_all(&log, &evidence->log);
    st_log_free(&likeness);
    st_error error = {0};
    if (!st_verdict_file_write(trace, &log, &error))
        st_verdict_note(verdict, st_format("The verdict is not saved for steptrace report: %s.", error.text));
    st_log_free(&log);
}

static void read_about(st_saved *saved, const st_trace *trace, const st_log *log, const st_entry *about)
{
    saved->time = about->time;
    saved->is_early =
        st_value_integer(log, about, STEPTRACE_SETTING, "running", 0) ||
        st_value_integer(log, about, STEPTRACE_SETTING, "ranks", 0) < (int64_t)trace->ranks.count;
    saved->good_name = st_value_bytes(log, st_value_find(log, about, STEPTRACE_NOTE, "good_name"));
    saved->good_run = st_value_bytes(log, st_value_find(log, about, STEPTRACE_NOTE, "good_run"));
    const st_entry *entry = about + 1;
    const st_entry *end = log->entries.items + log->entries.count;
    for (int64_t left = st_value_integer(log, about, STEPTRACE_SETTING, "likeness", 0);
         left > 0 && entry < end; left--)
        st_log_copy_entry(&saved->good, log, entry++);
    if (!saved->verdict.findings.count)
        return;
    st_evidence *evidence = &saved->verdict.findings.items[0].evidence;
    for (; entry < end; entry++)
        st_log_copy_entry(&evidence->log, log, entry);
    st_need(!evidence->log.exhausted);
    size_t cause = (size_t)st_value_integer(log, about, STEPTRACE_SETTING, "cause", 0);
    evidence->cause = cause <= evidence->log.entries.count ? cause : 0;
}

bool st_verdict_load(st_saved *saved, st_trace *trace, st_error *error)
{
    *saved = (st_saved){0};
    st_log log = {0};
    if (!st_verdict_file_read(trace, trace->attempt, &log, error))
        return st_fail(error, "%s. Next: run steptrace bisect again, which replaces it", error->text);
    saved->exists = st_verdict_from_log(&saved->verdict, &log);
    ST_EACH_ENTRY (entry, &log) {
        if (entry->kind == ST_VERDICT_ENTRY && strcmp(st_log_text(&log, entry->name), about_part) == 0) {
            read_about(saved, trace, &log, entry);
            break;
        }
    }
    st_log_free(&log);
    return true;
}

void st_saved_free(st_saved *saved)
{
    st_verdict_free(&saved->verdict);
    free(saved->good_name);
    free(saved->good_run);
    st_log_free(&saved->good);
}
