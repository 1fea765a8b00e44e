#include "bisect/verdict.h"

#include "base/value.h"
#include "bisect/blame.h"

#include <stdlib.h>
#include <string.h>

static char *copy(const st_log *log, st_string string)
{
    return st_format("%s", st_log_text(log, string));
}

st_source st_source_of(const st_log *log, const st_entry *entry)
{
    return entry->file ? (st_source){copy(log, entry->file), copy(log, entry->code), entry->line}
                       : (st_source){0};
}

st_source st_source_copy(const st_source *source)
{
    if (!source->file)
        return (st_source){0};
    return (st_source){st_format("%s", source->file), st_format("%s", source->code), source->line};
}

void st_source_free(st_source *source)
{
    free(source->file);
    free(source->code);
    *source = (st_source){0};
}

st_symptom st_symptom_copy(const st_symptom *symptom)
{
    st_symptom own = *symptom;
    own.message = st_format("%s", symptom->message);
    own.source = st_source_copy(&symptom->source);
    own.kernel = symptom->kernel ? st_format("%s", symptom->kernel) : NULL;
    return own;
}

void st_symptom_free(st_symptom *symptom)
{
    free(symptom->message);
    free(symptom->kernel);
    st_source_free(&symptom->source);
    *symptom = (st_symptom){0};
}

st_finding st_finding_in_step(const char *kind, int64_t step, char *summary)
{
    return (st_finding){.kind = kind,
                        .step = step,
                        .rank = ST_EXAMINED_RANK,
                        .micro_batch = -1,
                        .event = -1,
                        .events = -1,
                        .summary = summary};
}

static void find_counter(st_finding *finding, const st_log *log, const st_entry *top)
{
    ST_EACH_VALUE (value, log, top) {
        char *count =
            value->role == STEPTRACE_COUNTER && !finding->counter ? st_value_bytes(log, value) : NULL;
        if (count)
            finding->counter = st_format("%s = %s", st_log_text(log, value->name), count);
        free(count);
    }
}

static void name_work(st_finding *finding, const st_log *log, const st_entry *entry,
                      const st_entry *outermost)
{
    size_t doubtful;
    const st_entry *kernel = st_blamed_kernel(log, entry, &doubtful);
    const st_entry *call =
        entry->kind == STEPTRACE_LIBRARY && entry->flags & STEPTRACE_FAILED ? entry : outermost;
    finding->op = call->kind == STEPTRACE_KERNEL ? NULL : copy(log, call->name);
    finding->kernel = kernel ? copy(log, kernel->name) : NULL;
    finding->module = copy(log, entry->module);
    if (doubtful)
        ST_ADD(finding->details, st_format("it launches %zu kernels, and the last is named", doubtful));
}

static const char *const phases[] = {"forward", "backward", "update", "data"};

bool st_is_phase(const char *word)
{
    for (size_t i = 0; i < ST_COUNT(phases); i++)
        if (strcmp(word, phases[i]) == 0)
            return true;
    return false;
}

st_finding st_finding_at(const char *kind, const st_log *log, const st_entry *entry, char *summary)
{
    st_finding finding = st_finding_in_step(kind, entry->step, summary);
    finding.micro_batch = entry->micro_batch;
    finding.phase =
        entry->phase < ST_COUNT(phases) && entry->kind != STEPTRACE_FAILURE ? phases[entry->phase] : NULL;
    finding.source = st_source_of(log, entry);
    finding.evidence = st_evidence_of(log, entry);
    const st_entry *outermost = st_outermost_event(log, entry);
    int64_t before = 0;
    int64_t events = 0;
    ST_EACH_ENTRY (other, log) {
        if (other->step != entry->step)
            continue;
        events += st_entry_is_work(other);
        before += st_entry_is_work(other) && other->ordinal < outermost->ordinal;
        if (other->kind == STEPTRACE_TOP)
            find_counter(&finding, log, other);
    }
    if (st_entry_is_work(outermost) || st_entry_is_nested(outermost)) {
        name_work(&finding, log, entry, outermost);
        finding.event = before;
        finding.events = events;
    }
    return finding;
}

st_finding st_finding_of_varying(const st_replay *replay)
{
    st_finding finding = st_finding_at("nondeterministic", &replay->varying_log, replay->varying,
                                       st_format("gives different results in two replays of one step"));
    finding.rank = replay->varying_rank;
    return finding;
}

void st_finding_free(st_finding *finding)
{
    free(finding->op);
    free(finding->kernel);
    free(finding->tensor);
    free(finding->module);
    free(finding->counter);
    free(finding->summary);
    st_source_free(&finding->source);
    st_strings_free(&finding->details);
    st_log_free(&finding->evidence.log);
    st_strings_free(&finding->excerpt.lines);
    *finding = (st_finding){0};
}

void st_verdict_note(st_verdict *verdict, char *note)
{
    if (st_strings_contain(&verdict->notes, note))
        free(note);
    else
        ST_ADD(verdict->notes, note);
}

void st_verdict_copy_notes(st_verdict *verdict, const st_strings *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        st_verdict_note(verdict, st_format("%s", notes->items[i]));
}

const st_finding *st_verdict_finding_in(const st_verdict *verdict, int64_t step, int64_t rank)
{
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const st_finding *finding = &verdict->findings.items[i];
        if ((step < 0 || finding->step == step) && (rank < 0 || finding->rank == rank))
            return finding;
    }
    return NULL;
}

void st_verdict_give_up(st_verdict *verdict, char *reason)
{
    free(verdict->reason);
    verdict->reason = reason;
    verdict->conclusion = ST_INCONCLUSIVE;
}

void st_verdict_insert(st_verdict *verdict, size_t position, st_finding finding)
{
    finding.rank = finding.rank == ST_EXAMINED_RANK ? verdict->examined : finding.rank;
    st_need(ST_RESERVE(verdict->findings, 1));
    st_finding *at = verdict->findings.items + position;
    memmove(at + 1, at, (verdict->findings.count++ - position) * sizeof *at);
    *at = finding;
}

void st_verdict_free(st_verdict *verdict)
{
    for (size_t i = 0; i < verdict->findings.count; i++)
        st_finding_free(&verdict->findings.items[i]);
    free(verdict->findings.items);
    free(verdict->reason);
    free(verdict->next);
    free(verdict->varying);
    st_symptom_free(&verdict->symptom);
    st_strings_free(&verdict->waits);
    st_strings_free(&verdict->differences);
    st_strings_free(&verdict->notes);
    st_strings_free(&verdict->words);
}

char *st_describe_event(const st_log *log, const st_entry *entry)
{
    return st_format("%.200s at %s:%d", st_log_text(log, entry->name), st_log_text(log, entry->file),
                     entry->line);
}
