#include "base/value.h"
#include "replay/surroundings.h"
#include "report/report.h"

#include <inttypes.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SCHEMA = 1
};

/* Command lines and paths may hold any bytes, but JSON is UTF-8. */
static json_object *text(const char *string)
{
    if (!string)
        return NULL;
    json_object *object = json_object_new_string(string);
    json_tokener *checker = json_tokener_new();
    json_tokener_set_flags(checker, JSON_TOKENER_VALIDATE_UTF8);
    json_object *parsed = json_tokener_parse_ex(checker, json_object_to_json_string(object), -1);
    json_tokener_free(checker);
    if (!parsed) {
        char *ascii = st_format("%s", string);
        for (char *at = ascii; *at; at++)
            *at = (char)(*at & 0x80 ? '?' : *at);
        json_object_set_string(object, ascii);
        free(ascii);
    }
    json_object_put(parsed);
    return object;
}

/* Null where it is negative. */
static json_object *count(int64_t number)
{
    return number < 0 ? NULL : json_object_new_int64(number);
}

static json_object *texts(const st_strings *strings)
{
    json_object *array = json_object_new_array();
    for (size_t i = 0; i < strings->count && strings->items[i]; i++)
        json_object_array_add(array, text(strings->items[i]));
    return array;
}

typedef struct {
    const char *key;
    json_object *value;
} member;

static json_object *object_of(const member *members, size_t size)
{
    json_object *object = json_object_new_object();
    for (size_t i = 0; i < size; i++)
        json_object_object_add(object, members[i].key, members[i].value);
    return object;
}

#define OBJECT(...) object_of((member[]){__VA_ARGS__}, sizeof((member[]){__VA_ARGS__}) / sizeof(member))
#define PRINT(...) print(OBJECT({"schema", count(SCHEMA)}, __VA_ARGS__))

static void print(json_object *object)
{
    puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                    JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(object);
}

static json_object *source(const st_source *place)
{
    if (!place->file)
        return NULL;
    return OBJECT({"file", text(place->file)}, {"line", count(place->line)}, {"code", text(place->code)});
}

static json_object *symptom(const st_symptom *seen)
{
    if (!seen->kind)
        return NULL;
    return OBJECT({"kind", text(seen->kind)}, {"step", count(seen->step)}, {"rank", count(seen->rank)},
                  {"message", text(seen->message)}, {"source", source(&seen->source)},
                  {"kernel", text(seen->kernel)});
}

static json_object *finding(const st_finding *found)
{
    return OBJECT({"kind", text(found->kind)}, {"step", count(found->step)}, {"rank", count(found->rank)},
                  {"op", text(found->op)}, {"kernel", text(found->kernel)}, {"tensor", text(found->tensor)},
                  {"micro_batch", count(found->micro_batch)}, {"phase", text(found->phase)},
                  {"module", text(found->module)}, {"source", source(&found->source)},
                  {"event", count(found->event)}, {"events", count(found->events)},
                  {"job_counter", text(found->counter)}, {"summary", text(found->summary)},
                  {"details", texts(&found->details)});
}

static json_object *reproduction(st_reproduction state)
{
    return state == ST_NO_SYMPTOM ? NULL : json_object_new_boolean(state == ST_REPRODUCED);
}

static json_object *operand(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    json_object *shape = json_object_new_array();
    for (size_t i = 0; i < tensor.dimensions; i++)
        json_object_array_add(shape, count(tensor.layout[i]));
    char digest[33];
    snprintf(digest, sizeof digest, "%016" PRIx64 "%016" PRIx64, value->summary.digest.high,
             value->summary.digest.low);
    return OBJECT({"name", text(st_log_text(log, value->name))},
                  {"role", text(value->role == STEPTRACE_WRITE ? "write" : "read")},
                  {"dtype", text(st_log_text(log, value->dtype))}, {"shape", shape}, {"digest", text(digest)},
                  {"non_finite", count((int64_t)st_non_finite(&value->summary))},
                  {"storage", json_object_new_uint64(value->storage)});
}

/* An operator's scalars may be infinite, which JSON cannot say, so those stay text. */
static json_object *detail(const char *arguments)
{
    bool is_plain = !strstr(arguments, "Infinity") && !strstr(arguments, "NaN");
    json_object *parsed = is_plain ? json_tokener_parse(arguments) : NULL;
    return parsed ? parsed : *arguments ? OBJECT({"text", text(arguments)}) : json_object_new_object();
}

static json_object *event(const st_log *log, const st_entry *entry)
{
    json_object *values = json_object_new_array();
    ST_EACH_VALUE (value, log, entry)
        json_object_array_add(values, operand(log, value));
    st_source place = st_source_of(log, entry);
    json_object *object = OBJECT(
        {"kind", text(st_event_kind_name(entry))}, {"name", text(st_log_text(log, entry->name))},
        {"ordinal", count(entry->ordinal)}, {"parent", count(entry->parent)},
        {"stream", count(entry->stream ? (int64_t)entry->stream : -1)}, {"source", source(&place)},
        {"detail", detail(st_log_text(log, entry->detail))},
        {"error", entry->error ? text(st_log_text(log, entry->error)) : NULL},
        {"observed", json_object_new_boolean(!(entry->flags & STEPTRACE_UNOBSERVED))}, {"values", values});
    st_source_free(&place);
    return object;
}

static json_object *event_list(const st_log *log, int64_t step)
{
    json_object *list = json_object_new_array();
    st_events events = st_events_in_order(log, step);
    for (size_t i = 0; i < events.count; i++)
        json_object_array_add(list, event(log, events.items[i]));
    free(events.items);
    return list;
}

static void print_events(int64_t step, const st_log *log)
{
    PRINT({"step", count(step)}, {"list", event_list(log, step)});
}

static void print_checks(const st_checks *checks)
{
    json_object *list = json_object_new_array();
    for (const st_check *check = checks->items; check < checks->items + checks->count; check++)
        json_object_array_add(list, OBJECT({"name", text(check->name)},
                                           {"health", text(st_health_name(check->health))},
                                           {"detail", text(check->detail)}));
    PRINT({"checks", list});
}

static void print_outcome(const st_trace *trace, const st_outcome *outcome)
{
    json_object *snapshots = json_object_new_array();
    for (size_t i = 0; trace->ranks.count && i < trace->ranks.items[0].snapshots.count; i++)
        json_object_array_add(snapshots, count(trace->ranks.items[0].snapshots.items[i]));
    st_strings command = st_recorded_command(&trace->run);
    PRINT({"status", text(st_status_name(outcome->status))}, {"ranks", count((int64_t)outcome->ranks.count)},
          {"steps", count(outcome->steps)}, {"symptom", symptom(&outcome->symptom)},
          {"command", texts(&command)}, {"snapshots", snapshots}, {"waits", texts(&outcome->waits)},
          {"notes", texts(&outcome->notes)});
    st_strings_free(&command);
}

static void print_replay(int64_t step, const st_replay *replay, bool with_events)
{
    json_object *varying = NULL;
    if (replay->varying) {
        st_finding found = st_finding_of_varying(replay);
        varying = finding(&found);
        st_finding_free(&found);
    }
    PRINT({"step", count(step)}, {"rank", count(replay->rank)},
          {"fidelity", text(st_fidelity_name(replay->fidelity))},
          {"symptom_reproduced", reproduction(replay->symptom)}, {"steps_run", count(replay->steps_run)},
          {"events", count(replay->events)}, {"started_at", count(replay->start)},
          {"replays", count(replay->trials)},
          {"difference", replay->fidelity == ST_EXACT ? NULL : text(replay->comparison.difference)},
          {"varying", varying}, {"resynced", texts(&replay->resynced)}, {"notes", texts(&replay->notes)},
          {"list", with_events ? event_list(&replay->log, step) : NULL});
}

static void print_verdict(const st_verdict *verdict)
{
    static const char *const conclusions[] = {"clean", "found", "inconclusive"};
    json_object *findings = json_object_new_array();
    for (size_t i = 0; i < verdict->findings.count; i++)
        json_object_array_add(findings, finding(&verdict->findings.items[i]));
    json_object *replay = NULL;
    if (verdict->trials)
        replay = OBJECT({"fidelity", text(st_fidelity_name(verdict->fidelity))},
                        {"symptom_reproduced", reproduction(verdict->reproduction)},
                        {"steps_run", count(verdict->steps_run)}, {"replays", count(verdict->trials)},
                        {"varying", text(verdict->varying)});
    PRINT({"verdict", text(conclusions[verdict->conclusion])},
          {"reason", verdict->conclusion == ST_FOUND ? NULL : text(verdict->reason)},
          {"symptom", symptom(&verdict->symptom)}, {"findings", findings}, {"replay", replay},
          {"waits", texts(&verdict->waits)}, {"notes", texts(&verdict->notes)},
          {"next", text(verdict->next)});
}

static void print_verification(const char *path, const st_verification *result)
{
    PRINT({"trace", text(path)}, {"intact", json_object_new_boolean(result->problems.count == 0)},
          {"files", count((int64_t)result->files)}, {"problems", texts(&result->problems)});
}

static void print_error(const char *message)
{
    PRINT({"error", text(message)});
}

const st_reporter st_json_reporter = {print_outcome, print_replay,       print_events, print_checks,
                                      print_verdict, print_verification, print_error};
