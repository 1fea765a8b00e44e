/* Each rank is a process, with a thread for its steps and one for its events, and an asynchronous track for
 * each channel of collectives. Times count from the first rank's launch. */
#include "report/perfetto.h"

#include "base/progress.h"
#include "base/steps.h"
#include "base/text.h"
#include "base/value.h"
#include "report/discreet.h"
#include "report/json.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_STEPS_OF_ALL_RANKS = 20000,
    FEWEST_STEPS_AROUND = 4
};

enum thread {
    STEPS = 1,
    EVENTS,
    REPLAY,
    THREADS
};

typedef struct {
    char *name;
    int64_t time;
    uint64_t channel; /* a hash of its name */
    bool is_open;
} call;

/* The rank that is being written. */
typedef struct {
    FILE *to;
    const st_story *story;
    int64_t origin, rank;
    size_t position;
    int64_t first, last; /* of the wanted steps */
    int64_t step_began, latest;
    ST_ARRAY(call) calls;
    st_map call_index;
} timeline;

static json_object *microseconds(int64_t nanoseconds)
{
    char text[32];
    nanoseconds = nanoseconds > 0 ? nanoseconds : 0;
    snprintf(text, sizeof text, "%" PRId64 ".%03d", nanoseconds / 1000, (int)(nanoseconds % 1000));
    return json_object_new_double_s((double)nanoseconds / 1000, text);
}

/* Process 0 and thread 0 are the kernel's idle task to Perfetto, and a thread's number is unique in a trace.
 */
static json_object *item(const timeline *self, const char *phase, enum thread thread, const char *name,
                         int64_t time)
{
    int64_t process = self->rank * THREADS + STEPS;
    return ST_JSON({"ph", st_json_text(phase)}, {"name", st_json_text(name)}, {"pid", st_json_count(process)},
                   {"tid", st_json_count(process + thread - STEPS)},
                   {"ts", microseconds(time - self->origin)});
}

static void emit(const timeline *self, json_object *event, const char *category, json_object *arguments)
{
    fputs(",\n", self->to);
    st_write_discreetly(self->to, ST_JSON_EXTEND(event, {"cat", st_json_text(category)},
                                                 {"args", arguments ? arguments : json_object_new_object()}));
}

static void emit_name(const timeline *self, const char *of, enum thread thread, const char *name)
{
    emit(self, item(self, "M", thread, of, 0), "__metadata", ST_JSON({"name", st_json_text(name)}));
}

static json_object *place_of(const char *file, int line, const char *code)
{
    char *place = st_format("%s:%d", file ? file : "", line);
    json_object *object = file && *file
                              ? ST_JSON({"source", st_json_text(place)}, {"code", st_json_text(code)})
                              : json_object_new_object();
    free(place);
    return object;
}

static json_object *about(const st_log *log, const st_entry *entry)
{
    json_object *object = place_of(st_log_text(log, entry->file), entry->line, st_log_text(log, entry->code));
    const st_string texts[] = {entry->module, entry->detail, entry->error};
    const char *const keys[] = {st_entry_is_traffic(entry) ? "channel" : "module", "arguments", "error"};
    for (size_t i = 0; i < ST_COUNT(texts); i++)
        if (texts[i])
            json_object_object_add(object, keys[i], st_json_text(st_log_text(log, texts[i])));
    return ST_JSON_EXTEND(object, {"step", st_json_count(entry->step)});
}

static void emit_call(const timeline *self, const char *phase, size_t index, int64_t time,
                      json_object *arguments)
{
    const call *made = &self->calls.items[index];
    char id[32];
    snprintf(id, sizeof id, "0x%zx", index + 1);
    emit(self,
         ST_JSON_EXTEND(item(self, phase, STEPS, made->name, time),
                        {"id2", ST_JSON({"local", st_json_text(id)})}),
         "collective", arguments);
}

/* Where records wait for a device, a completion may come before its call, so a step's calls go first. */
static void write_calls(timeline *self, const st_log *log, uint32_t kind)
{
    ST_EACH_ENTRY (entry, log) {
        if (entry->kind != kind)
            continue;
        const char *channel = st_log_text(log, entry->module);
        uint64_t key = st_hash_text(channel, (uint64_t)entry->ordinal);
        size_t index = st_map_get(&self->call_index, key);
        if (kind == STEPTRACE_ISSUED) {
            st_need(st_map_set(&self->call_index, key, self->calls.count));
            ST_ADD(self->calls, ((call){st_format("%s", st_log_text(log, entry->name)), entry->time,
                                        st_hash_text(channel, 0), true}));
            emit_call(self, "b", self->calls.count - 1, entry->time,
                      ST_JSON_EXTEND(about(log, entry), {"call", st_json_count(entry->ordinal)}));
        } else if (index < self->calls.count && self->calls.items[index].is_open) {
            call *made = &self->calls.items[index];
            made->is_open = false;
            emit_call(self, "e", index, entry->time > made->time ? entry->time : made->time,
                      entry->error ? ST_JSON({"error", st_json_text(st_log_text(log, entry->error))}) : NULL);
        }
    }
}

/* Some ends are never logged. A call stays open only if no later one of its channel has ended. */
static void close_calls(timeline *self)
{
    st_map moved_on = {0};
    for (size_t i = self->calls.count; i-- > 0;) {
        call *made = &self->calls.items[i];
        if (!made->is_open)
            st_need(st_map_set(&moved_on, made->channel, 0));
        else if (st_map_get(&moved_on, made->channel) != ST_NONE)
            emit_call(self, "e", i, made->time, ST_JSON({"end", st_json_text("not logged")}));
        free(made->name);
    }
    free(self->calls.items);
    st_map_free(&self->call_index);
    st_map_free(&moved_on);
}

static bool writes_non_finite(const st_log *log, const st_entry *event)
{
    ST_EACH_VALUE (value, log, event)
        if (value->role == STEPTRACE_WRITE && st_non_finite(&value->summary))
            return true;
    return false;
}

/* A log says only when each event began, so one lasts until the next that is not inside it. */
static int64_t end_of(const st_log *log, const st_events *events, size_t at)
{
    const st_entry *event = events->items[at];
    int64_t last = event->time;
    for (size_t i = at + 1; i < events->count; last = events->items[i++]->time)
        if (events->items[i]->parent < event->ordinal)
            return events->items[i]->time;
    const st_entry *update = st_find_entry(log, event->step, STEPTRACE_UPDATE);
    return update && update->time > last ? update->time : events->items[events->count - 1]->time;
}

static void write_events(const timeline *self, const st_log *log, int64_t step, enum thread thread,
                         int64_t shift)
{
    st_events events = st_events_in_order(log, step);
    for (size_t i = 0; i < events.count; i++) {
        const st_entry *event = events.items[i];
        json_object *slice = item(self, "X", thread, st_log_text(log, event->name), event->time + shift);
        emit(self, ST_JSON_EXTEND(slice, {"dur", microseconds(end_of(log, &events, i) - event->time)}),
             st_event_kind_name(event),
             ST_JSON_EXTEND(about(log, event),
                            {"non_finite", json_object_new_boolean(writes_non_finite(log, event))},
                            {"cause", json_object_new_boolean(event == self->story->cause)}));
    }
    free(events.items);
}

static void write_number(const timeline *self, const char *name, double number, int64_t time)
{
    st_short note;
    snprintf(note.text, sizeof note.text, "%s is not finite", name);
    if (isfinite(number))
        emit(self, item(self, "C", STEPS, name, time), "number", ST_JSON({"value", st_json_real(number)}));
    else
        emit(self, item(self, "i", STEPS, note.text, time), "anomaly", NULL);
}

static void write_point(const timeline *self, const st_log *log, const st_entry *entry)
{
    if (entry->kind == STEPTRACE_BACKWARD)
        ST_EACH_VALUE (value, log, entry)
            if (value->role == STEPTRACE_LOSS)
                write_number(self, "loss", st_loss_number(log, value), entry->time);
    if (entry->kind == STEPTRACE_GRADIENTS)
        write_number(self, "gradient norm", st_gradient_norm(log, entry), entry->time);
    if (entry->kind == STEPTRACE_FAILURE || entry->kind == STEPTRACE_GAP)
        emit(self, item(self, "i", STEPS, entry->kind == STEPTRACE_GAP ? "gap" : "failure", entry->time),
             "failure", about(log, entry));
}

static void mark(const timeline *self, const char *category, enum thread thread, int64_t time, char *name,
                 json_object *arguments)
{
    emit(self, item(self, "i", thread, name, time), category, arguments);
    free(name);
}

/* A replay ran at another time and pace. Its events of a step are shown from the step's recorded start. */
static void write_verdict(const timeline *self, int64_t step, int64_t ended)
{
    const st_story *story = self->story;
    const st_verdict *verdict = &story->saved.verdict;
    bool has_replay = story->events != &story->stored_events && self->rank == story->focus.rank &&
                      step == (story->cause ? story->cause->step : story->focus.step);
    st_events events = has_replay ? st_events_in_order(story->events, step) : (st_events){0};
    int64_t shift = events.count ? self->step_began - events.items[0]->time : 0;
    if (events.count) {
        emit_name(self, "thread_name", REPLAY, "replayed events (the replay's own pace)");
        write_events(self, story->events, step, REPLAY, shift);
    }
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const st_finding *found = &verdict->findings.items[i];
        bool is_placed = i == 0 && events.count && story->cause;
        if (found->step == step &&
            (found->rank == self->rank || (found->rank < 0 && self->rank == story->focus.rank)))
            mark(self, "finding", is_placed ? REPLAY : STEPS,
                 is_placed ? story->cause->time + shift
                 : i       ? ended
                           : self->step_began,
                 st_format("%s: %s%s%s",
                           verdict->conclusion != ST_FOUND ? "candidate"
                           : i                             ? "then"
                                                           : "cause",
                           found->kind, found->op ? " in " : "", found->op ? found->op : ""),
                 ST_JSON_EXTEND(place_of(found->source.file, found->source.line, found->source.code),
                                {"summary", st_json_text(found->summary)}, {"step", st_json_count(step)}));
    }
    const st_symptom *seen = &verdict->symptom;
    if (seen->kind && seen->step == step && seen->rank == self->rank)
        mark(self, "symptom", STEPS, ended, st_format("symptom: %s", seen->kind),
             ST_JSON({"message", st_json_text(seen->message)}, {"step", st_json_count(step)}));
    free(events.items);
}

static void write_step(timeline *self, const st_log *log, int64_t step)
{
    const st_entry *update = st_find_entry(log, step, STEPTRACE_UPDATE);
    int64_t ended = update ? update->time : self->latest;
    st_short name;
    snprintf(name.text, sizeof name.text, update ? "step %" PRId64 : "step %" PRId64 " (unfinished)", step);
    if (update || !self->story->outcome.ranks.items[self->position].has_left)
        emit(self,
             ST_JSON_EXTEND(item(self, "X", STEPS, name.text, self->step_began),
                            {"dur", microseconds(ended - self->step_began)}),
             "step", ST_JSON({"step", st_json_count(step)}));
    ST_EACH_ENTRY (entry, log)
        write_point(self, log, entry);
    write_calls(self, log, STEPTRACE_ISSUED);
    write_events(self, log, step, EVENTS, 0);
    write_verdict(self, step, ended);
}

static void begin_rank(const timeline *self)
{
    st_short name;
    snprintf(name.text, sizeof name.text, "rank %" PRId64, self->rank);
    emit_name(self, "process_name", STEPS, name.text);
    emit_name(self, "thread_name", STEPS, "steps");
    emit_name(self, "thread_name", EVENTS, "recorded events");
}

static bool write_rank(timeline *self, const char *steps, st_error *error)
{
    st_trace *trace = self->story->trace;
    begin_rank(self);
    st_cursor cursor;
    st_cursor_open(&cursor, trace, &trace->ranks.items[self->position],
                   self->first > 0 ? self->first - 1 : 0);
    int64_t next = 0;
    while (next <= self->last + 1 && st_cursor_next(&cursor, error)) { /* calls may end in the next step */
        self->step_began = self->step_began ? self->step_began : cursor.log.entries.items[0].time;
        ST_EACH_ENTRY (entry, &cursor.log)
            self->latest = entry->time > self->latest ? entry->time : self->latest;
        if (st_steps_contain(steps, cursor.step))
            write_step(self, &cursor.log, cursor.step);
        write_calls(self, &cursor.log, STEPTRACE_COMPLETED);
        const st_entry *update = st_find_entry(&cursor.log, cursor.step, STEPTRACE_UPDATE);
        self->step_began = update ? update->time : self->step_began;
        next = cursor.step + 1;
    }
    if (next <= self->last &&
        st_steps_contain(steps, next)) /* a rank may stop in a step before it logs anything of it */
        write_verdict(self, next, self->latest);
    st_cursor_close(&cursor);
    close_calls(self);
    return !cursor.failed;
}

bool st_perfetto_write(FILE *to, const st_story *story, const char *steps, st_error *error)
{
    const st_ranks *ranks = &story->trace->ranks;
    int64_t origin = INT64_MAX;
    for (size_t i = 0; i < ranks->count; i++)
        ST_EACH_ENTRY (entry, &story->curves.profiles[i])
            origin = entry->time < origin ? entry->time : origin;
    origin = origin == INT64_MAX ? 0 : origin;
    fputs("{\"traceEvents\":[{\"ph\":\"M\",\"pid\":1,\"name\":\"process_labels\",\"args\":{\"labels\":"
          "\"" ST_REPORT_MARK "\"}}",
          to);
    int64_t first = 0;
    int64_t last = story->focus.steps;
    while (first < last && !st_steps_contain(steps, first))
        first++;
    while (last > first && !st_steps_contain(steps, last))
        last--;
    st_progress progress;
    st_progress_begin(&progress, (double)ranks->count, "writing the timeline");
    bool read = true;
    for (size_t i = 0; read && i < ranks->count; i++) {
        timeline self = {
            to, story, origin, .rank = ranks->items[i].number, .position = i, .first = first, .last = last};
        read = write_rank(&self, steps, error);
        st_progress_update(&progress, (double)i + 1);
    }
    st_progress_end(&progress);
    fputs("\n]}\n", to);
    return read;
}

char *st_perfetto_usual_steps(const st_story *story)
{
    st_focus focus = story->focus;
    const st_symptom *symptom = &story->saved.verdict.symptom;
    int64_t most =
        MOST_STEPS_OF_ALL_RANKS / ((int64_t)story->trace->ranks.count + !story->trace->ranks.count);
    int64_t around = most / 4 > FEWEST_STEPS_AROUND ? most / 4 : FEWEST_STEPS_AROUND;
    if (focus.steps <= 4 * around)
        return st_format("all");
    int64_t late = symptom->kind && symptom->step > focus.step ? symptom->step : focus.step;
    int64_t first = focus.step > around ? focus.step - around : 0;
    int64_t last = late + around < focus.steps ? late + around : focus.steps - 1;
    if (late - focus.step <= 2 * around)
        return st_format("%" PRId64 "-%" PRId64, first, last);
    return st_format("%" PRId64 "-%" PRId64 ",%" PRId64 "-%" PRId64, first, focus.step + around,
                     late - around, last);
}
