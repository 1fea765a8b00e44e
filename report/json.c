#include "report/json.h"

#include "base/value.h"
#include "bisect/gauge.h"
#include "replay/surroundings.h"
#include "report/usage.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_object *st_json_source(const st_source *place)
{
    if (!place->file)
        return NULL;
    return ST_JSON({"file", st_json_text(place->file)}, {"line", st_json_count(place->line)},
                   {"code", st_json_text(place->code)});
}

json_object *st_json_symptom(const st_symptom *seen)
{
    if (!seen->kind)
        return NULL;
    return ST_JSON({"kind", st_json_text(seen->kind)}, {"step", st_json_count(seen->step)},
                   {"rank", st_json_count(seen->rank)}, {"message", st_json_text(seen->message)},
                   {"source", st_json_source(&seen->source)}, {"kernel", st_json_text(seen->kernel)});
}

json_object *st_json_finding(const st_finding *found)
{
    return ST_JSON({"kind", st_json_text(found->kind)}, {"step", st_json_count(found->step)},
                   {"rank", st_json_count(found->rank)}, {"op", st_json_text(found->op)},
                   {"kernel", st_json_text(found->kernel)}, {"tensor", st_json_text(found->tensor)},
                   {"micro_batch", st_json_count(found->micro_batch)}, {"phase", st_json_text(found->phase)},
                   {"module", st_json_text(found->module)}, {"source", st_json_source(&found->source)},
                   {"event", st_json_count(found->event)}, {"events", st_json_count(found->events)},
                   {"job_counter", st_json_text(found->counter)}, {"summary", st_json_text(found->summary)},
                   {"details", st_json_texts(&found->details)});
}

static json_object *reproduction(st_reproduction state)
{
    return state == ST_NO_SYMPTOM ? NULL : json_object_new_boolean(state == ST_REPRODUCED);
}

static json_object *operand(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    char digest[33];
    snprintf(digest, sizeof digest, "%016" PRIx64 "%016" PRIx64, value->summary.digest.high,
             value->summary.digest.low);
    return ST_JSON({"name", st_json_text(st_log_text(log, value->name))},
                   {"role", st_json_text(value->role == STEPTRACE_WRITE ? "write" : "read")},
                   {"dtype", st_json_text(st_log_text(log, value->dtype))},
                   {"shape", st_json_integers(tensor.layout, tensor.dimensions)},
                   {"digest", st_json_text(digest)},
                   {"non_finite", st_json_count((int64_t)st_non_finite(&value->summary))},
                   {"storage", json_object_new_uint64(value->storage)});
}

/* An operator's scalars may be infinite, which JSON cannot say, so those stay text. */
static json_object *detail(const char *arguments)
{
    bool is_plain = !strstr(arguments, "Infinity") && !strstr(arguments, "NaN");
    json_object *parsed = is_plain ? json_tokener_parse(arguments) : NULL;
    return parsed       ? parsed
           : *arguments ? ST_JSON({"text", st_json_text(arguments)})
                        : json_object_new_object();
}

json_object *st_json_event(const st_log *log, const st_entry *entry)
{
    json_object *values = json_object_new_array();
    ST_EACH_VALUE (value, log, entry)
        if (value->role != STEPTRACE_NOTE)
            json_object_array_add(values, operand(log, value));
    st_source place = st_source_of(log, entry);
    json_object *object =
        ST_JSON({"kind", st_json_text(st_event_kind_name(entry))},
                {"name", st_json_text(st_log_text(log, entry->name))},
                {"ordinal", st_json_count(entry->ordinal)}, {"parent", st_json_count(entry->parent)},
                {"stream", st_json_count(entry->stream ? (int64_t)entry->stream : -1)},
                {"source", st_json_source(&place)}, {"detail", detail(st_log_text(log, entry->detail))},
                {"error", entry->error ? st_json_text(st_log_text(log, entry->error)) : NULL},
                {"observed", json_object_new_boolean(!(entry->flags & STEPTRACE_UNOBSERVED))},
                {"values", values}, {"rounding", st_gauge_figures(log, entry)});
    st_source_free(&place);
    return object;
}

json_object *st_json_events(const st_log *log, int64_t step)
{
    json_object *list = json_object_new_array();
    st_events events = st_events_in_order(log, step);
    int64_t next = 0;
    for (size_t i = 0; i < events.count; i++) {
        json_object *number = st_json_count(st_entry_is_work(events.items[i]) ? next++ : -1);
        json_object_array_add(list, ST_JSON_EXTEND(st_json_event(log, events.items[i]), {"event", number}));
    }
    free(events.items);
    return list;
}

static void print_events(int64_t step, const st_log *log)
{
    ST_JSON_PRINT({"step", st_json_count(step)}, {"list", st_json_events(log, step)});
}

static void print_checks(const st_checks *checks)
{
    json_object *list = json_object_new_array();
    for (const st_check *check = checks->items; check < checks->items + checks->count; check++)
        json_object_array_add(list, ST_JSON({"name", st_json_text(check->name)},
                                            {"health", st_json_text(st_health_name(check->health))},
                                            {"detail", st_json_text(check->detail)}));
    ST_JSON_PRINT({"checks", list});
}

static void print_outcome(st_trace *trace, const st_outcome *outcome)
{
    st_numbers snapshots = trace->ranks.count ? trace->ranks.items[0].snapshots : (st_numbers){0};
    st_strings command = st_recorded_command(&trace->run);
    json_object *shown = ST_JSON(
        {"status", st_json_text(st_status_name(outcome->status))},
        {"ranks", st_json_count((int64_t)outcome->ranks.count)}, {"steps", st_json_count(outcome->steps)},
        {"symptom", st_json_symptom(&outcome->symptom)}, {"command", st_json_texts(&command)},
        {"snapshots", st_json_integers(snapshots.items, snapshots.count)},
        {"waits", st_json_texts(&outcome->waits)}, {"notes", st_json_texts(&outcome->notes)});
    st_json_print(st_json_add_usage(shown, trace, outcome));
    st_strings_free(&command);
}

/* How far the replay was compared, or NULL if all ranks ran. */
static json_object *horizon_of(const st_replay *replay)
{
    static const char *const names[] = {"step", "backward", "loss"};
    const st_horizon *horizon = &replay->horizon;
    if (!replay->is_alone)
        return NULL;
    return ST_JSON(
        {"checked_through", st_json_text(names[horizon->through])},
        {"micro_batches", st_json_count(horizon->through == ST_THROUGH_STEP ? -1 : horizon->micro_batches)},
        {"stand_in_events", st_json_count(horizon->stand_ins)}, {"next", st_json_text(replay->next)});
}

json_object *st_json_replay(int64_t step, const st_replay *replay, bool with_events)
{
    json_object *varying = NULL;
    if (replay->varying) {
        st_finding found = st_finding_of_varying(replay);
        varying = st_json_finding(&found);
        st_finding_free(&found);
    }
    return ST_JSON(
        {"step", st_json_count(step)}, {"rank", st_json_count(replay->rank)},
        {"fidelity", st_json_text(st_fidelity_name(replay->fidelity))},
        {"symptom_reproduced", reproduction(replay->symptom)},
        {"steps_run", st_json_count(replay->steps_run)}, {"events", st_json_count(replay->events)},
        {"started_at", st_json_count(replay->start)}, {"replays", st_json_count(replay->trials)},
        {"difference", replay->fidelity == ST_EXACT ? NULL : st_json_text(replay->comparison.difference)},
        {"varying", varying}, {"rounding", replay->rounding ? st_json_verdict(replay->rounding) : NULL},
        {"resynced", st_json_texts(&replay->resynced)}, {"notes", st_json_texts(&replay->notes)},
        {"alone", horizon_of(replay)}, {"list", with_events ? st_json_events(&replay->log, step) : NULL});
}

static void print_replay(int64_t step, const st_replay *replay, bool with_events)
{
    st_json_print(st_json_replay(step, replay, with_events));
}

json_object *st_json_verdict(const st_verdict *verdict)
{
    json_object *findings = json_object_new_array();
    for (size_t i = 0; i < verdict->findings.count; i++)
        json_object_array_add(findings, st_json_finding(&verdict->findings.items[i]));
    json_object *replay = NULL;
    if (verdict->trials)
        replay =
            ST_JSON({"fidelity", st_json_text(st_fidelity_name(verdict->fidelity))},
                    {"symptom_reproduced", reproduction(verdict->reproduction)},
                    {"steps_run", st_json_count(verdict->steps_run)},
                    {"replays", st_json_count(verdict->trials)}, {"varying", st_json_text(verdict->varying)});
    return ST_JSON({"verdict", st_json_text(st_conclusion_name(verdict->conclusion))},
                   {"reason", verdict->conclusion == ST_FOUND ? NULL : st_json_text(verdict->reason)},
                   {"symptom", st_json_symptom(&verdict->symptom)}, {"findings", findings},
                   {"replay", replay}, {"differences", st_json_texts(&verdict->differences)},
                   {"waits", st_json_texts(&verdict->waits)}, {"notes", st_json_texts(&verdict->notes)},
                   {"next", st_json_text(verdict->next)});
}

static void print_verdict(const st_verdict *verdict)
{
    st_json_print(st_json_verdict(verdict));
}

static void print_verification(const char *path, const st_verification *result)
{
    ST_JSON_PRINT(
        {"trace", st_json_text(path)}, {"intact", json_object_new_boolean(result->problems.count == 0)},
        {"files", st_json_count((int64_t)result->files)}, {"problems", st_json_texts(&result->problems)});
}

static void print_error(const char *message)
{
    ST_JSON_PRINT({"error", st_json_text(message)});
}

const st_reporter st_json_reporter = {print_outcome, print_replay,       print_events, print_checks,
                                      print_verdict, print_verification, print_error};
