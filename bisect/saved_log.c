/* A verdict as entries of a log. Each member is a value with its name, and lists repeat the name. */
#include "base/value.h"
#include "bisect/saved.h"

#include <stdlib.h>

/* One walk over a verdict's members serves both directions. */
typedef struct {
    st_log *to;
    const st_log *from;
    const st_entry *entry;
    st_verdict *verdict;
} walk;

static void text(const walk *self, const char *name, char **member)
{
    if (!self->to)
        *member = st_value_bytes(self->from, st_value_find(self->from, self->entry, STEPTRACE_NOTE, name));
    else if (*member)
        st_log_add_text(self->to, STEPTRACE_NOTE, name, *member);
}

static void word(const walk *self, const char *name, const char **member)
{
    text(self, name, (char **)member);
    if (!self->to)
        ST_ADD(self->verdict->words, (char *)*member);
}

static void texts(const walk *self, const char *name, st_strings *member)
{
    if (self->to) {
        for (size_t i = 0; i < member->count; i++)
            text(self, name, &member->items[i]);
        return;
    }
    ST_EACH_VALUE (value, self->from, self->entry) {
        char *item = strcmp(st_log_text(self->from, value->name), name) == 0
                         ? st_value_bytes(self->from, value)
                         : NULL;
        if (item)
            ST_ADD(*member, item);
    }
}

static int64_t number(const walk *self, const char *name, int64_t member)
{
    if (!self->to)
        return st_value_integer(self->from, self->entry, STEPTRACE_SETTING, name, -1);
    st_log_add_number(self->to, STEPTRACE_SETTING, name, member);
    return member;
}

/* An enumeration's `last` member is also its most cautious. */
static unsigned choice(const walk *self, const char *name, unsigned member, unsigned last)
{
    int64_t chosen = number(self, name, member);
    return chosen < 0 || chosen > last ? last : (unsigned)chosen;
}

static void source(const walk *self, st_source *place)
{
    text(self, "file", &place->file);
    text(self, "code", &place->code);
    place->line = (int)number(self, "line", place->line);
}

static void whole(const walk *self, st_verdict *verdict)
{
    verdict->conclusion = choice(self, "conclusion", verdict->conclusion, ST_INCONCLUSIVE);
    verdict->fidelity = choice(self, "fidelity", verdict->fidelity, ST_DIVERGED);
    verdict->reproduction = choice(self, "reproduction", verdict->reproduction, ST_NOT_REPRODUCED);
    verdict->examined = number(self, "examined", verdict->examined);
    verdict->trials = number(self, "replays", verdict->trials);
    verdict->steps_run = number(self, "steps_run", verdict->steps_run);
    text(self, "reason", &verdict->reason);
    text(self, "next", &verdict->next);
    text(self, "varying", &verdict->varying);
    texts(self, "wait", &verdict->waits);
    texts(self, "note", &verdict->notes);
}

static void symptom(const walk *self, st_symptom *seen)
{
    word(self, "kind", &seen->kind);
    seen->step = number(self, "step", seen->step);
    seen->rank = number(self, "rank", seen->rank);
    text(self, "message", &seen->message);
    text(self, "kernel", &seen->kernel);
    source(self, &seen->source);
    seen->kind = seen->message ? seen->kind : NULL;
}

static void finding(const walk *self, st_finding *found)
{
    word(self, "kind", &found->kind);
    word(self, "phase", &found->phase);
    if (found->phase && !st_is_phase(found->phase))
        found->phase = NULL; /* the JSON promises one of these */
    found->step = number(self, "step", found->step);
    found->rank = number(self, "rank", found->rank);
    found->micro_batch = number(self, "micro_batch", found->micro_batch);
    found->event = number(self, "event", found->event);
    found->events = number(self, "events", found->events);
    text(self, "op", &found->op);
    text(self, "kernel", &found->kernel);
    text(self, "tensor", &found->tensor);
    text(self, "module", &found->module);
    text(self, "job_counter", &found->counter);
    text(self, "summary", &found->summary);
    texts(self, "detail", &found->details);
    source(self, &found->source);
    texts(self, "excerpt", &found->excerpt.lines);
    found->excerpt.first = (int)number(self, "excerpt_line", found->excerpt.first);
}

static void begin(st_log *log, const char *part)
{
    st_log_add_entry(log,
                     (st_entry){.kind = ST_VERDICT_ENTRY, .parent = -1, .name = st_log_intern(log, part)});
}

void st_verdict_to_log(st_log *log, const st_verdict *verdict)
{
    walk self = {.to = log};
    st_verdict copy = *verdict;
    begin(log, "verdict");
    whole(&self, &copy);
    begin(log, "symptom");
    symptom(&self, &copy.symptom);
    for (size_t i = 0; i < verdict->findings.count; i++) {
        st_finding found = verdict->findings.items[i];
        begin(log, "finding");
        finding(&self, &found);
    }
    st_need(!log->exhausted);
}

bool st_verdict_from_log(st_verdict *verdict, const st_log *log)
{
    bool has_whole = false;
    ST_EACH_ENTRY (entry, log) {
        walk self = {.from = log, .entry = entry, .verdict = verdict};
        const char *part = entry->kind == ST_VERDICT_ENTRY ? st_log_text(log, entry->name) : "";
        st_finding found = {0};
        if (strcmp(part, "verdict") == 0 && !has_whole) {
            whole(&self, verdict);
            has_whole = true;
        } else if (strcmp(part, "symptom") == 0 && !verdict->symptom.kind) {
            symptom(&self, &verdict->symptom);
        } else if (strcmp(part, "finding") == 0) {
            finding(&self, &found);
        }
        if (found.kind && found.summary)
            ST_ADD(verdict->findings, found);
        else
            st_finding_free(&found);
    }
    return has_whole;
}
