#include "bisect/difference.h"

#include "base/text.h"
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/history.h"
#include "store/cursor.h"

#include <json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_CONTEXT = 8
};

void st_pair_open(st_pair *runs, st_trace *good, st_trace *bad, int64_t rank)
{
    st_cursor_open(&runs->good, good, st_trace_rank(good, rank), 0);
    st_cursor_open(&runs->bad, bad, st_trace_rank(bad, rank), 0);
    runs->unwritten = &bad->unwritten;
}

bool st_pair_next(st_pair *runs, st_error *error)
{
    return st_cursors_next(&runs->good, &runs->bad, error);
}

bool st_pair_close(st_pair *runs)
{
    st_cursor_close(&runs->good);
    st_cursor_close(&runs->bad);
    return !runs->good.failed && !runs->bad.failed;
}

static char *describe_members(const char *good_text, const char *bad_text)
{
    json_object *good = json_tokener_parse(good_text);
    json_object *bad = json_tokener_parse(bad_text);
    char *text = NULL;
    if (json_object_is_type(good, json_type_object) && json_object_is_type(bad, json_type_object)) {
        json_object_object_foreach(bad, key, member)
        {
            json_object *other = json_object_object_get(good, key);
            if (!text && !json_object_equal(member, other))
                text = st_format("%s is %.120s, not %.120s", key, json_object_to_json_string_ext(member, 0),
                                 json_object_to_json_string_ext(other, 0));
        }
    }
    json_object_put(good);
    json_object_put(bad);
    return text;
}

char *st_describe_difference(const st_log *good_log, const st_value *good, const st_log *bad_log,
                             const st_value *bad)
{
    if (st_value_number(bad_log, bad) == ST_OPAQUE) {
        bool is_text = st_value_is_text(bad_log, bad);
        char *good_text = is_text ? st_value_bytes(good_log, good) : NULL;
        char *bad_text = is_text ? st_value_bytes(bad_log, bad) : NULL;
        char *text = good_text && bad_text ? describe_members(good_text, bad_text) : NULL;
        free(good_text);
        free(bad_text);
        return text ? text : st_format("its state differs");
    }
    st_tensor was = st_value_tensor(good_log, good);
    st_tensor is = st_value_tensor(bad_log, bad);
    const char *was_type = st_log_text(good_log, good->dtype);
    if (!st_tensor_same_shape(&was, &is) || strcmp(was_type, st_log_text(bad_log, bad->dtype)) != 0)
        return st_format("it is %s%s, not %s%s", st_log_text(bad_log, bad->dtype),
                         st_show_list(is.layout, is.dimensions).text, was_type,
                         st_show_list(was.layout, was.dimensions).text);
    if (st_tensor_count(&is) == 1)
        return st_format("it is %.9g, not %.9g", bad->sample, good->sample);
    if (st_non_finite(&bad->summary) && !st_non_finite(&good->summary))
        return st_format("it is not finite");
    if (st_value_distance(good, bad) < 1e-8)
        return st_format("its bits differ, with a norm of %.9g in both", bad->summary.norm);
    return st_format("its norm is %.9g, not %.9g", bad->summary.norm, good->summary.norm);
}

bool st_value_is_material(const st_log *log, const st_entry *point, const st_value *value)
{
    if (st_value_is_text(log, value))
        return false;
    return value->role == STEPTRACE_LOSS || st_role_is_state_tensor(value->role) ||
           (value->role == STEPTRACE_INPUT && point->kind == STEPTRACE_CALL);
}

bool st_value_starts_unwritten(const st_map *unwritten, const st_log *log, const st_value *value)
{
    return unwritten && st_map_get(unwritten, st_value_key(log, value)) != ST_NONE;
}

static bool is_context(const st_entry *point, const st_value *value)
{
    return value->role == STEPTRACE_RNG || value->role == STEPTRACE_HYPERPARAMETER ||
           value->role == STEPTRACE_MODE ||
           (value->role == STEPTRACE_INPUT && point->kind == STEPTRACE_FETCH);
}

static st_parting parting_at(const st_pair *runs, const st_entry *point, const st_value *bad,
                             const st_value *good)
{
    const st_log *log = &runs->bad.log;
    return (st_parting){
        .place = {point->step, point->ordinal},
        .point = point->kind,
        .role = bad->role,
        .name = st_format("%s", st_log_text(log, bad->name)),
        .description = st_describe_difference(&runs->good.log, good, log, bad),
        .source = st_source_of(log, point),
    };
}

enum {
    WAS_EQUAL,
    WAS_NOTED
};

static void compare_point(st_difference *difference, st_map *seen, const st_pair *runs, const st_entry *point)
{
    const st_log *good = &runs->good.log;
    const st_log *bad = &runs->bad.log;
    const st_entry *twin = st_twin_point(bad, point, good);
    for (size_t i = 0; twin && i < point->value_count; i++) {
        const st_value *value = &bad->values.items[point->first_value + i];
        bool material = st_value_is_material(bad, point, value);
        const st_value *other =
            material || is_context(point, value) ? st_value_twin(good, twin, bad, value, i) : NULL;
        if (!other || st_value_starts_unwritten(runs->unwritten, bad, value))
            continue;
        bool same = st_value_same(good, other, bad, value);
        if (material && !same) {
            difference->distance = fmax(difference->distance, st_value_distance(other, value));
            if (difference->count++ == 0)
                difference->first = parting_at(runs, point, value, other);
        }
        uint64_t key = st_value_key(bad, value);
        size_t state = material ? WAS_NOTED : st_map_get(seen, key);
        /* A generator that nobody seeded differs from the start. */
        if (state == WAS_NOTED || (!same && state == ST_NONE && value->role == STEPTRACE_RNG))
            continue;
        st_need(st_map_set(seen, key, same ? WAS_EQUAL : WAS_NOTED));
        if (!same && difference->context.count < MOST_CONTEXT)
            ST_ADD(difference->context, parting_at(runs, point, value, other));
    }
}

static char *first_differing_event(const st_log *good, const st_log *bad)
{
    size_t *good_twins = st_allocate(good->entries.count, sizeof *good_twins);
    size_t *twins = st_allocate(bad->entries.count, sizeof *twins);
    st_align_events(good, bad, good_twins, twins);
    const st_entry *found = NULL;
    for (size_t at = 0; at < bad->entries.count && !found; at++) {
        const st_entry *entry = &bad->entries.items[at];
        for (size_t i = 0; twins[at] != ST_NONE && i < entry->value_count; i++) {
            const st_value *value = &bad->values.items[entry->first_value + i];
            const st_value *other = st_value_twin(good, &good->entries.items[twins[at]], bad, value, i);
            if (value->role == STEPTRACE_WRITE && other && !st_value_same(good, other, bad, value))
                found = entry;
        }
    }
    free(good_twins);
    free(twins);
    return found ? st_describe_event(bad, found) : NULL;
}

bool st_difference_find(st_difference *difference, st_trace *good, st_trace *bad, int64_t rank,
                        st_error *error)
{
    *difference = (st_difference){.first.place.step = -1, .rank = rank};
    st_map seen = {0};
    st_pair runs;
    st_pair_open(&runs, good, bad, rank);
    while (difference->count == 0 && st_pair_next(&runs, error)) {
        ST_EACH_ENTRY (entry, &runs.bad.log)
            if (difference->count == 0 && st_entry_is_point(entry))
                compare_point(difference, &seen, &runs, entry);
        if (difference->count)
            difference->event = first_differing_event(&runs.good.log, &runs.bad.log);
        else
            difference->steps += st_find_entry(&runs.good.log, -1, STEPTRACE_UPDATE) &&
                                 st_find_entry(&runs.bad.log, -1, STEPTRACE_UPDATE);
    }
    st_map_free(&seen);
    return st_pair_close(&runs);
}

static bool find_parting(st_place *place, st_pair *runs, uint16_t role, const char *name, int64_t last,
                         st_error *error)
{
    *place = (st_place){-1, 0};
    while (st_pair_next(runs, error) && runs->bad.step <= last) {
        ST_EACH_ENTRY (point, &runs->bad.log) {
            const st_value *value =
                st_entry_is_point(point) ? st_value_find(&runs->bad.log, point, role, name) : NULL;
            const st_entry *twin = value ? st_twin_point(&runs->bad.log, point, &runs->good.log) : NULL;
            const st_value *other = st_value_find(&runs->good.log, twin, role, name);
            /* A variable is recorded only when it was written, which may be in one run alone. */
            if (!twin || (!other && role != STEPTRACE_VARIABLE))
                continue;
            if (other && st_value_same(&runs->good.log, other, &runs->bad.log, value))
                place->step = runs->bad.step < last ? -1 : place->step;
            else if (place->step < 0)
                *place = (st_place){point->step, point->ordinal};
        }
    }
    return st_pair_close(runs);
}

bool st_find_parting(st_place *place, st_trace *good, st_trace *bad, int64_t rank, uint16_t role,
                     const char *name, int64_t last, st_error *error)
{
    st_pair runs;
    st_pair_open(&runs, good, bad, rank);
    return find_parting(place, &runs, role, name, last, error);
}

bool st_find_parting_of_ranks(st_place *place, st_trace *trace, const size_t ranks[2], uint16_t role,
                              const char *name, int64_t last, st_error *error)
{
    st_pair runs = {.unwritten = NULL};
    st_cursor_open(&runs.good, trace, &trace->ranks.items[ranks[0]], 0);
    st_cursor_open(&runs.bad, trace, &trace->ranks.items[ranks[1]], 0);
    return find_parting(place, &runs, role, name, last, error);
}

static void free_parting(st_parting *parting)
{
    free(parting->name);
    free(parting->description);
    st_source_free(&parting->source);
}

void st_difference_free(st_difference *difference)
{
    free_parting(&difference->first);
    for (size_t i = 0; i < difference->context.count; i++)
        free_parting(&difference->context.items[i]);
    free(difference->context.items);
    free(difference->event);
}
