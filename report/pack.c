#include "report/pack.h"

#include "base/value.h"
#include "bisect/numbering.h"
#include "report/json.h"
#include "report/text.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_NAMED = 6
};

static const struct {
    const char *why, *what;
} reasons[] = {
    {"collective", "Collectives, which need no peers"},
    {"compiled", "Kernels of torch.compile, which are run neither compiled nor uncompiled"},
    {"native", "Native code"},
    {"dataset", "Reads of a data set, of which the pack holds only what the step took"},
    {"start-up", "The script's start-up, which made the state that the pack holds"},
    {"custom", "Custom operators, unless --import registers them"},
    {"unsupported", "Operators whose arguments a pack cannot hold"},
};

static void print_reason(const st_pack *pack, const char *why, const char *what)
{
    size_t count = 0;
    for (const st_applied *each = pack->applied.items; each < pack->applied.items + pack->applied.count;
         each++) {
        if (strcmp(each->why, why) != 0 || ++count > MOST_NAMED)
            continue;
        if (count == 1)
            st_line(stdout, "  %s:", what);
        char *event = st_describe_event(&pack->log, each->event);
        st_line(stdout, "    event %" PRId64 ", %.300s", st_event_number(&pack->log, each->event), event);
        free(event);
    }
    if (count > MOST_NAMED)
        printf("    and %zu more, which --json lists\n", count - MOST_NAMED);
}

static void print_applied(const st_pack *pack)
{
    if (pack->applied.count)
        printf("Applied as data, and not run: %zu of %" PRId64 " events.\n", pack->applied.count,
               pack->events);
    for (size_t i = 0; i < ST_COUNT(reasons); i++)
        print_reason(pack, reasons[i].why, reasons[i].what);
    for (size_t i = 0; i < pack->custom.count; i++)
        st_line(stdout, "It needs the custom operator %s.", pack->custom.items[i]);
    if (pack->disturbed) {
        char *event = st_describe_event(&pack->log, pack->disturbed);
        st_line(stdout,
                "Code that is no operator changed tensors, first before event %" PRId64
                ", %s. That is applied as data.",
                st_event_number(&pack->log, pack->disturbed), event);
        free(event);
    }
    st_print_lines(stdout, &pack->notes);
}

/* Its fidelity and its advice were about the trace. */
static void print_verdict(const st_pack *pack)
{
    st_verdict verdict = pack->verdict;
    verdict.trials = 0;
    verdict.next = NULL;
    if (pack->has_verdict)
        st_print_verdict(stdout, &verdict);
}

static json_object *json_settings(const st_log *log)
{
    json_object *settings = json_object_new_object();
    const st_entry *entry = st_find_entry(log, -1, STEPTRACE_SETTINGS);
    if (!entry)
        return settings;
    ST_EACH_VALUE (value, log, entry) {
        char *text = value->role == STEPTRACE_SETTING ? st_value_bytes(log, value) : NULL;
        json_object *name = st_json_text(st_log_text(log, value->name));
        if (text)
            json_object_object_add(settings, json_object_get_string(name), st_json_text(text));
        json_object_put(name);
        free(text);
    }
    return settings;
}

static void print_settings(const st_log *log)
{
    json_object *settings = json_settings(log);
    char *line = NULL;
    json_object_object_foreach(settings, name, value)
    {
        st_join(&line, ", ", name);
        st_join(&line, " ", json_object_get_string(value));
    }
    if (line)
        st_line(stdout, "It ran with %s.", line);
    free(line);
    json_object_put(settings);
}

static void print_pack(const st_pack *pack)
{
    print_verdict(pack);
    st_line(stdout,
            "%s holds step %" PRId64 " of rank %" PRId64 ": %" PRId64
            " events in %.1f MB. The replay that made it was %s.",
            pack->shown, pack->step, pack->rank, pack->events, (double)pack->size / 1e6,
            st_fidelity_name(pack->fidelity));
    print_settings(&pack->log);
    print_applied(pack);
    puts("It contains the model's weights and training data. Share it only where those may go.");
    st_line(stdout, "Next: steptrace replay %s", st_quote_path(pack->shown).text);
}

static json_object *json_failure(const st_pack *pack)
{
    if (!pack->failing)
        return NULL;
    st_finding failure = st_pack_failure(pack);
    json_object *object = st_json_finding(&failure);
    st_finding_free(&failure);
    return object;
}

static json_object *json_applied(const st_pack *pack)
{
    json_object *list = json_object_new_array();
    for (const st_applied *each = pack->applied.items; each < pack->applied.items + pack->applied.count;
         each++)
        json_object_array_add(list,
                              ST_JSON({"ordinal", st_json_count(each->event->ordinal)},
                                      {"name", st_json_text(st_log_text(&pack->log, each->event->name))},
                                      {"why", st_json_text(each->why)}));
    return list;
}

static json_object *json_pack(const st_pack *pack)
{
    const st_pack_bytes *bytes = &pack->bytes;
    json_object *sizes = ST_JSON(
        {"file", json_object_new_uint64(pack->size)}, {"start", json_object_new_uint64(bytes->start)},
        {"received", json_object_new_uint64(bytes->received)},
        {"effects", json_object_new_uint64(bytes->effects)},
        {"changed", json_object_new_uint64(bytes->changed)}, {"kept", json_object_new_uint64(bytes->kept)});
    return ST_JSON({"file", st_json_text(pack->shown)}, {"step", st_json_count(pack->step)},
                   {"rank", st_json_count(pack->rank)}, {"events", st_json_count(pack->events)},
                   {"fidelity", st_json_text(st_fidelity_name(pack->fidelity))}, {"bytes", sizes},
                   {"settings", json_settings(&pack->log)}, {"failing_event", json_failure(pack)},
                   {"applied", json_applied(pack)}, {"custom_operators", st_json_texts(&pack->custom)},
                   {"notes", st_json_texts(&pack->notes)},
                   {"verdict", pack->has_verdict ? st_json_verdict(&pack->verdict) : NULL});
}

void st_report_pack(const st_reporter *reporter, const st_pack *pack)
{
    if (reporter == &st_json_reporter)
        st_json_print(json_pack(pack));
    else
        print_pack(pack);
}

static void print_failure(const st_pack *pack, const st_pack_run *run)
{
    st_reproduction symptom = run->replay.symptom;
    char *event = st_describe_event(&pack->log, pack->failing);
    st_finding failure = st_pack_failure(pack);
    st_line(stdout, "The failure %s event %" PRId64 ", %s%s.",
            symptom == ST_NO_SYMPTOM       ? "cannot come back without the job, which is needed for"
            : symptom == ST_NOT_REPRODUCED ? "did not come back at"
            : run->was_computed            ? "came back at the same event:"
                                           : "shows at the same event:",
            failure.event, event,
            symptom == ST_REPRODUCED && !run->was_computed
                ? ". That was not run: its recorded result was applied"
                : "");
    st_finding_free(&failure);
    free(event);
}

static void print_run(const st_pack *pack, const st_pack_run *run)
{
    const st_replay *replay = &run->replay;
    if (run->differences.count)
        puts("This machine differs from the one that made the pack:");
    st_print_indented(stdout, &run->differences);
    if (replay->rounding)
        st_print_verdict(stdout, replay->rounding);
    print_verdict(pack);
    print_applied(pack);
    st_heading(stdout, replay->fidelity == ST_DIVERGED ? ST_ALARMING : ST_REASSURING,
               "Step %" PRId64 " of rank %" PRId64 ": %s. %" PRId64 " of %" PRId64
               " events were run and checked.",
               pack->step, pack->rank, st_fidelity_name(replay->fidelity), run->ran, pack->events);
    if (replay->fidelity != ST_EXACT)
        st_line(stdout, "First difference from the pack: %s.", replay->comparison.difference);
    if (replay->varying) {
        char *varying = st_describe_event(&replay->varying_log, replay->varying);
        st_line(stdout, "Two runs of the pack differ too, first in %s.", varying);
        free(varying);
    }
    if (pack->failing)
        print_failure(pack, run);
    else if (pack->has_verdict && pack->verdict.symptom.kind)
        puts("No event of this step and rank is known to fail, so there is no failure to look for.");
    st_print_lines(stdout, &replay->notes);
}

void st_report_pack_run(const st_reporter *reporter, const st_pack *pack, const st_pack_run *run,
                        bool with_events)
{
    if (reporter != &st_json_reporter) {
        if (with_events)
            reporter->events(pack->step, &run->replay.log);
        print_run(pack, run);
        return;
    }
    json_object *failure = json_failure(pack);
    if (failure)
        ST_JSON_EXTEND(failure, {"computed", json_object_new_boolean(run->was_computed)});
    st_json_print(ST_JSON_EXTEND(st_json_replay(pack->step, &run->replay, with_events),
                                 {"events_run", st_json_count(run->ran)}, {"failing_event", failure},
                                 {"differences", st_json_texts(&run->differences)},
                                 {"pack", json_pack(pack)}));
}
