/* What differs between runs, between ranks, and between a recording and its replay. Variables are compared by
 * their digests, so their values are never read. */
#include "base/environment.h"
#include "base/text.h"
#include "base/value.h"
#include "report/page_parts.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <stdlib.h>

enum {
    MOST_VARIANTS = 8
};

typedef struct {
    const st_log **logs;
    size_t count;
    const char *const *names; /* of the sides; NULL if they are the trace's ranks */
    const st_trace *trace;
} sides;

static bool is_compared(const st_log *log, const st_entry *entry, const st_value *value)
{
    const char *name = st_log_text(log, value->name);
    if (entry->kind == STEPTRACE_SETTINGS)
        return value->role == STEPTRACE_SETTING || value->role == STEPTRACE_SOURCE;
    return entry->kind == STEPTRACE_LAUNCH &&
           (value->role == STEPTRACE_ENVIRONMENT || value->role == STEPTRACE_NOTE) &&
           !st_variable_places_rank(name) && fnmatch("*_RANK", name, 0) != 0;
}

static bool is_variable(const st_value *value)
{
    return value->role == STEPTRACE_ENVIRONMENT || value->role == STEPTRACE_NOTE;
}

/* What one side has of a name. It has no say in what it did not log. */
typedef struct {
    const st_value *value;
    bool has_say, is_told;
} stance;

static stance stance_of(const st_log *log, const st_log *other, const st_value *like)
{
    const char *name = st_log_text(other, like->name);
    ST_EACH_ENTRY (entry, log) {
        if (entry->kind != (is_variable(like) ? STEPTRACE_LAUNCH : STEPTRACE_SETTINGS))
            continue;
        const st_value *value =
            st_value_find(log, entry, is_variable(like) ? STEPTRACE_ENVIRONMENT : like->role, name);
        value = value || !is_variable(like) ? value : st_value_find(log, entry, STEPTRACE_NOTE, name);
        return (stance){value, value || is_variable(like), false};
    }
    return (stance){0};
}

/* A note is a variable whose value the trace does not hold, so it may be equal to any. */
static bool agree(stance a, stance b)
{
    if (!a.value || !b.value)
        return a.value == b.value;
    return a.value->role == STEPTRACE_NOTE || b.value->role == STEPTRACE_NOTE ||
           st_digest_equal(a.value->summary.digest, b.value->summary.digest);
}

static json_object *variant(const sides *self, stance *stances, size_t first, int *letters)
{
    const st_value *value = stances[first].value;
    st_numbers ranks = {0};
    for (size_t i = first; i < self->count; i++) {
        if (stances[i].has_say && !stances[i].is_told && agree(stances[first], stances[i])) {
            stances[i].is_told = true;
            ST_ADD(ranks, self->names ? 0 : self->trace->ranks.items[i].number);
        }
    }
    char *text = !value                             ? st_format("not set")
                 : value->role == STEPTRACE_SETTING ? st_value_bytes(self->logs[first], value)
                 : value->role == STEPTRACE_SOURCE  ? st_format("version %c", 'A' + (*letters)++)
                                                    : st_format("value %c", 'A' + (*letters)++);
    json_object *object =
        ST_JSON({"who", st_json_text(self->names ? self->names[first]
                                                 : st_show_ranks(ranks.items, ranks.count).text)},
                {"value", st_json_text(text)});
    free(text);
    free(ranks.items);
    return object;
}

static void add_if_different(json_object *rows, const sides *self, const st_log *log, const st_value *value)
{
    stance *stances = st_allocate(self->count, sizeof *stances);
    for (size_t i = 0; i < self->count; i++)
        stances[i] = stance_of(self->logs[i], log, value);
    json_object *variants = json_object_new_array();
    int letters = 0;
    int64_t more = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (!stances[i].has_say || stances[i].is_told)
            continue;
        if (json_object_array_length(variants) < MOST_VARIANTS)
            json_object_array_add(variants, variant(self, stances, i, &letters));
        else
            more++;
    }
    free(stances);
    const char *kind = is_variable(value)                ? "variable"
                       : value->role == STEPTRACE_SOURCE ? "source"
                                                         : "setting";
    if (json_object_array_length(variants) > 1)
        json_object_array_add(rows, ST_JSON({"name", st_json_text(st_log_text(log, value->name))},
                                            {"kind", st_json_text(kind)}, {"variants", variants},
                                            {"more", st_json_count(more)}));
    else
        json_object_put(variants);
}

static void compare(json_object *list, const char *between, sides self)
{
    json_object *rows = json_object_new_array();
    st_map seen = {0};
    for (size_t i = 0; i < self.count; i++) {
        const st_log *log = self.logs[i];
        ST_EACH_ENTRY (entry, log) {
            ST_EACH_VALUE (value, log, entry) {
                const char *name = st_log_text(log, value->name);
                uint64_t key = st_hash_text(name, is_variable(value) ? 0 : value->role);
                if (st_map_get(&seen, key) != ST_NONE || !is_compared(log, entry, value))
                    continue;
                st_need(st_map_set(&seen, key, 0));
                add_if_different(rows, &self, log, value);
            }
        }
    }
    st_map_free(&seen);
    json_object_array_add(list, ST_JSON({"between", st_json_text(between)}, {"rows", rows}));
}

json_object *st_page_environment(const st_story *story)
{
    json_object *list = json_object_new_array();
    const st_curves *curves = &story->curves;
    const st_trace *trace = story->trace;
    if (curves->ranks && story->saved.good.entries.count)
        compare(list, "runs",
                (sides){(const st_log *[]){&story->saved.good, curves->profiles}, 2,
                        (const char *[]){"good", "bad"}, NULL});
    const st_log **ranks = st_allocate(curves->ranks, sizeof(const st_log *));
    for (size_t i = 0; i < curves->ranks; i++)
        ranks[i] = &curves->profiles[i];
    if (curves->ranks > 1)
        compare(list, "ranks", (sides){ranks, curves->ranks, NULL, trace});
    const st_rank *focused = st_trace_rank(trace, story->focus.rank);
    if (focused && story->events != &story->stored_events &&
        st_find_entry(story->events, -1, STEPTRACE_SETTINGS))
        compare(list, "replay",
                (sides){(const st_log *[]){ranks[focused - trace->ranks.items], story->events}, 2,
                        (const char *[]){"recording", "replay"}, NULL});
    free(ranks);
    return list;
}
