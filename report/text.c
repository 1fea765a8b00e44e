#include "report/text.h"

#include "base/text.h"
#include "base/value.h"
#include "bisect/gauge.h"
#include "bisect/search.h"
#include "replay/surroundings.h"
#include "report/usage.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SNAPSHOTS_LISTED = 12
};

st_short st_show_type(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    st_short type;
    snprintf(type.text, sizeof type.text, "%.40s%.200s", st_log_text(log, value->dtype),
             st_show_list(tensor.layout, tensor.dimensions).text);
    return type;
}

void st_print_markup_text(FILE *to, const char *text)
{
    for (; *text; text++)
        fprintf(to, strchr("<>&\"", *text) ? "&#%d;" : "%c", *text);
}

void st_print_lines(FILE *to, const st_strings *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        st_line(to, "%s", notes->items[i]);
}

void st_print_indented(FILE *to, const st_strings *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        st_line(to, "  %s", lines->items[i]);
}

static void print_source(FILE *to, const st_source *source)
{
    if (source->file)
        st_line(to, "  %s:%d   %s", source->file, source->line, source->code);
}

void st_print_symptom(FILE *to, const char *label, const st_symptom *symptom)
{
    st_heading(to, ST_ALARMING, "%s step %" PRId64 ", rank %" PRId64 ": %.*s", label, symptom->step,
               symptom->rank, (int)strcspn(symptom->message, "\n"), symptom->message);
    print_source(to, &symptom->source);
}

static void print_snapshots(const st_rank *rank)
{
    size_t count = rank->snapshots.count;
    if (count > MOST_SNAPSHOTS_LISTED)
        printf("Snapshots: %zu, of steps %" PRId64 " to %" PRId64 "\n", count, rank->snapshots.items[0],
               rank->snapshots.items[count - 1]);
    else
        printf("Snapshots: %s\n", count ? st_show_list(rank->snapshots.items, count).text : "none");
}

static void print_outcome(st_trace *trace, const st_outcome *outcome)
{
    st_strings words = st_recorded_command(&trace->run);
    char *command = st_quote((const char *const *)words.items);
    char *path = st_trace_arguments(trace);
    st_line(stdout, "Command:   %s", command);
    printf("Status:    %s\nRanks:     %zu\nSteps:     %" PRId64 " finished\n",
           st_status_name(outcome->status), outcome->ranks.count, outcome->steps);
    if (outcome->first && outcome->first->has_loss)
        printf("Last loss: %.8g\n", isnan(outcome->first->loss) ? NAN : outcome->first->loss);
    if (trace->ranks.count)
        print_snapshots(&trace->ranks.items[0]);
    st_print_usage(trace, outcome);
    if (outcome->symptom.kind)
        st_print_symptom(stdout, "Symptom:  ", &outcome->symptom);
    st_print_indented(stdout, &outcome->waits);
    st_print_lines(stdout, &outcome->notes);
    if (outcome->symptom.kind)
        st_line(stdout, "Next: steptrace bisect %s", path);
    free(command);
    free(path);
    st_strings_free(&words);
}

void st_print_fidelity(FILE *to, st_fidelity fidelity, const char *varying)
{
    static const char *const sentences[] = {
        "The replay matched the recording bit for bit.",
        "The replay started as recorded, and its results differ as much as two replays do.",
        "The replay rolled forward through steps that vary; it differs as much as two replays do.",
        "The replay diverged from the recording.",
    };
    st_line(to, "%s", sentences[fidelity]);
    if (varying)
        st_line(to, "The event that varies is %s.", varying);
}

static void print_event(const st_log *log, const st_entry *event, int64_t number, int depth)
{
    st_short shown = {""};
    if (st_entry_is_work(event))
        snprintf(shown.text, sizeof shown.text, "%" PRId64, number);
    st_line(stdout, "%5s %*s%s %.200s%s%s%s", shown.text, 2 * depth, "", st_event_kind_name(event),
            st_log_text(log, event->name), event->error ? ": " : "", st_log_text(log, event->error),
            event->flags & STEPTRACE_UNOBSERVED   ? " (buffers unknown)"
            : event->flags & STEPTRACE_UNFINISHED ? " (unfinished)"
                                                  : "");
    if (event->file && depth == 0)
        st_line(stdout, "        %s:%d", st_log_text(log, event->file), event->line);
    st_gauge gauge = st_gauge_read(log, event);
    if (gauge.is_judged)
        st_line(stdout, "        %.3g units of rounding error", gauge.error);
    st_gauge_free(&gauge);
    ST_EACH_VALUE (value, log, event) {
        if (value->role == STEPTRACE_NOTE)
            continue;
        st_line(stdout, "        %*s%s %016" PRIx64 " %s %s%s", 2 * depth, "",
                value->role == STEPTRACE_WRITE ? "wrote" : "read ", value->summary.digest.high,
                st_log_text(log, value->name), st_show_type(log, value).text,
                st_non_finite(&value->summary) ? ", not finite" : "");
    }
}

static void print_events(int64_t step, const st_log *log)
{
    st_events events = st_events_in_order(log, step);
    int64_t number = 0;
    for (size_t i = 0, outermost = 0; i < events.count; i++) {
        const st_entry *event = events.items[i];
        outermost = event->parent < 0 ? i : outermost;
        print_event(log, event, number,
                    (event->parent >= 0) + (event->parent > events.items[outermost]->ordinal));
        number += st_entry_is_work(event);
    }
    free(events.items);
}

static void print_checks(const st_checks *checks)
{
    for (const st_check *check = checks->items; check < checks->items + checks->count; check++)
        st_line(stdout, "%-6s  %s: %s", st_health_name(check->health), check->name, check->detail);
}

/* Without those that were printed first, as differences. */
static void print_notes(FILE *to, const st_strings *notes, const st_verdict *verdict)
{
    for (size_t i = 0; i < notes->count; i++)
        if (!verdict || !st_strings_contain(&verdict->differences, notes->items[i]))
            st_line(to, "%s", notes->items[i]);
}

void st_print_replay(FILE *to, int64_t step, const st_replay *replay)
{
    if (replay->rounding)
        st_print_verdict(to, replay->rounding);
    st_heading(to, replay->fidelity == ST_DIVERGED ? ST_ALARMING : ST_REASSURING,
               "Step %" PRId64 ": %s. %" PRId64 " events hashed, %" PRId64 " steps run.", step,
               st_fidelity_name(replay->fidelity), replay->events, replay->steps_run);
    char *varying = replay->varying ? st_describe_event(&replay->varying_log, replay->varying) : NULL;
    if (!replay->rounding || varying || replay->fidelity == ST_EXACT)
        st_print_fidelity(to, replay->fidelity, varying);
    free(varying);
    if (replay->fidelity == ST_DIVERGED)
        st_line(to, "First difference, on rank %" PRId64 ": %s.", replay->differing_rank,
                replay->comparison.difference);
    if (replay->symptom != ST_NO_SYMPTOM)
        st_line(to, "%s",
                replay->symptom == ST_REPRODUCED ? "The step's failure came back."
                                                 : "The step's failure was not reproduced.");
    print_notes(to, &replay->notes, replay->rounding);
}

static void print_replay(int64_t step, const st_replay *replay, bool with_events)
{
    if (with_events)
        print_events(step, &replay->log);
    st_print_replay(stdout, step, replay);
}

void st_print_finding(FILE *to, const char *title, const st_finding *finding)
{
    st_short event = {""};
    if (finding->event >= 0)
        snprintf(event.text, sizeof event.text, ", event %" PRId64 " of %" PRId64, finding->event,
                 finding->events);
    /* Worth showing only where it is not the step's number, as after a resume. */
    const char *count = finding->counter ? strrchr(finding->counter, ' ') : NULL;
    bool counter_differs = count && strtoll(count, NULL, 10) != finding->step;
    st_short rank = {""};
    if (finding->rank >= 0)
        snprintf(rank.text, sizeof rank.text, ", rank %" PRId64, finding->rank);
    st_heading(to, ST_STRONG, "%s: step %" PRId64 "%s%s%s%s%s (%s)", title, finding->step,
               counter_differs ? " (the job's " : "", counter_differs ? finding->counter : "",
               counter_differs ? ")" : "", rank.text, event.text, finding->kind);
    st_short batch = {""};
    if (finding->micro_batch > 0)
        snprintf(batch.text, sizeof batch.text, ", micro-batch %" PRId64, finding->micro_batch);
    bool in_module = finding->module && *finding->module;
    bool has_both = finding->kernel && finding->op;
    if (finding->kernel || finding->op)
        st_line(to, "  %.300s%s%s, %s%s%s%s", finding->kernel ? finding->kernel : finding->op,
                has_both ? ", " : "", has_both ? finding->op : "", finding->phase ? finding->phase : "",
                batch.text, in_module ? ", in " : "", in_module ? finding->module : "");
    print_source(to, &finding->source);
    st_line(to, "  %s", finding->summary);
    st_print_indented(to, &finding->details);
}

void st_print_verdict(FILE *to, const st_verdict *verdict)
{
    if (verdict->differences.count)
        st_line(to, "The environments differ:");
    st_print_indented(to, &verdict->differences);
    if (verdict->conclusion != ST_FOUND)
        st_heading(to, verdict->conclusion == ST_CLEAN ? ST_REASSURING : ST_DOUBTFUL, "%s: %s.",
                   verdict->conclusion == ST_CLEAN ? "Clean" : "Inconclusive", verdict->reason);
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const st_finding *finding = &verdict->findings.items[i];
        const char *title = i > 0             ? "Then"
                            : finding->kernel ? "First bad kernel"
                            : finding->op     ? "First bad operator"
                                              : "Cause";
        st_print_finding(to, verdict->conclusion == ST_FOUND ? title : "Candidate", finding);
    }
    if (verdict->symptom.kind)
        st_print_symptom(
            to, strcmp(verdict->symptom.kind, "divergence") == 0 ? "The runs part at" : "The job failed at",
            &verdict->symptom);
    st_print_indented(to, &verdict->waits);
    if (verdict->trials)
        st_print_fidelity(to, verdict->fidelity, verdict->varying);
    print_notes(to, &verdict->notes, verdict);
    if (verdict->next)
        st_line(to, "Next: %s", verdict->next);
}

static void print_verdict(const st_verdict *verdict)
{
    st_print_verdict(stdout, verdict);
}

static void print_verification(const char *path, const st_verification *result)
{
    st_print_lines(stdout, &result->problems);
    if (result->problems.count)
        puts("Next: copy the trace again from its source. While run.h5 is whole, steps that do not need "
             "those files still replay.");
    else
        st_heading(stdout, ST_REASSURING, "%s is intact: %zu files, with %.1f MB of tensors checked.", path,
                   result->files, (double)result->bytes / 1e6);
}

const st_reporter st_text_reporter = {print_outcome, print_replay,       print_events, print_checks,
                                      print_verdict, print_verification, NULL};
