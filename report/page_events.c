/* The data of the page's chain and of its table of events. */
#include "bisect/chain.h"
#include "report/discreet.h"
#include "report/page_parts.h"
#include "report/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* Rows are numbers that refer to strings, which keeps 100,000 of them small. */
typedef struct {
    FILE *to;
    const st_log *log;
    json_object *strings;
    st_map index;
} table;

static size_t intern(table *self, const char *text)
{
    uint64_t key = st_hash_text(text, 0);
    if (st_map_get(&self->index, key) == ST_NONE) {
        st_need(st_map_set(&self->index, key, json_object_array_length(self->strings)));
        json_object_array_add(self->strings, st_json_text(text));
    }
    return st_map_get(&self->index, key);
}

/* events.js names the columns. */
static void write_row(table *self, const st_entry *event, int64_t number)
{
    const st_log *log = self->log;
    fprintf(self->to, "[%" PRId64 ",%" PRId64 ",%" PRIu32 ",%" PRIu32 ",%" PRId32 ",%zu", event->step, number,
            event->phase, event->flags, event->line, intern(self, st_event_kind_name(event)));
    const st_string texts[] = {event->name, event->module, event->file,
                               event->code, event->detail, event->error};
    for (size_t i = 0; i < ST_COUNT(texts); i++)
        fprintf(self->to, ",%zu", intern(self, st_log_text(log, texts[i])));
    ST_EACH_VALUE (value, log, event) {
        if (value->role == STEPTRACE_NOTE)
            continue;
        size_t name = intern(self, st_log_text(log, value->name));
        fprintf(self->to, ",[%d,%zu,%zu,\"%016" PRIx64 "\",%" PRIu64 ",\"%.5g\"]",
                value->role == STEPTRACE_WRITE, name, intern(self, st_show_type(log, value).text),
                value->summary.digest.high, st_non_finite(&value->summary), value->summary.peak);
    }
    fputc(']', self->to);
}

void st_page_write_events(FILE *to, const st_story *story)
{
    table self = {to, story->events, json_object_new_array(), {.items = NULL}};
    int64_t rows = 0;
    int64_t cause = -1;
    int64_t written = -1;
    fputs("{\"rows\":[", to);
    ST_EACH_ENTRY (entry, self.log) {
        if (!st_entry_is_event(entry) || entry->step <= written)
            continue;
        st_events events = st_events_in_order(self.log, written = entry->step);
        int64_t work = 0;
        for (size_t i = 0; i < events.count; i++, rows++) {
            cause = events.items[i] == story->cause ? rows : cause;
            fputs(rows ? ",\n" : "", to);
            write_row(&self, events.items[i], st_entry_is_work(events.items[i]) ? work++ : -1);
        }
        free(events.items);
    }
    fputs("],\"about\":", to);
    st_write_discreetly(to,
                        ST_JSON({"strings", self.strings}, {"cause", st_json_count(cause)},
                                {"rank", st_json_count(story->focus.rank)},
                                {"replayed", json_object_new_boolean(self.log != &story->stored_events)}));
    fputc('}', to);
    st_map_free(&self.index);
}

static json_object *link_of(const st_log *log, st_chain_link link)
{
    const st_entry *entry = link.entry;
    const st_value *value = link.value;
    st_source source = st_source_of(log, entry);
    bool is_event = st_entry_is_event(entry);
    json_object *object = ST_JSON(
        {"step", st_json_count(entry->step)}, {"is_event", json_object_new_boolean(is_event)},
        {"name", st_json_text(is_event ? st_log_text(log, entry->name) : st_point_name(entry->kind))},
        {"phase", st_json_count(entry->phase)}, {"module", st_json_text(st_log_text(log, entry->module))},
        {"source", st_json_source(&source)}, {"error", st_json_text(st_log_text(log, entry->error))});
    st_source_free(&source);
    if (!value)
        return object;
    return ST_JSON_EXTEND(object, {"tensor", st_json_text(st_log_text(log, value->name))},
                          {"type", st_json_text(st_show_type(log, value).text)},
                          {"non_finite", st_json_count((int64_t)st_non_finite(&value->summary))});
}

json_object *st_page_chain(const st_story *story)
{
    const st_verdict *verdict = &story->saved.verdict;
    json_object *list = json_object_new_array();
    if (!verdict->findings.count)
        return list;
    st_chain chain = st_chain_find(verdict->findings.items, &verdict->symptom);
    for (size_t i = 0; i < chain.count; i++)
        json_object_array_add(list, link_of(&verdict->findings.items->evidence.log, chain.items[i]));
    free(chain.items);
    return list;
}
