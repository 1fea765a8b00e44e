#include "bisect/gauge.h"

#include "base/value.h"

#include <json.h>
#include <math.h>
#include <stdlib.h>

enum {
    BUCKETS = 31
};

static double figure(json_object *note, const char *name)
{
    return json_object_get_double(json_object_object_get(note, name));
}

st_gauge st_gauge_read(const st_log *log, const st_entry *entry)
{
    char *text = st_value_bytes(log, st_value_find(log, entry, STEPTRACE_NOTE, "rounding"));
    json_object *note = text ? json_tokener_parse(text) : NULL;
    free(text);
    if (!json_object_is_type(note, json_type_object)) {
        json_object_put(note);
        note = NULL;
    }
    const char *output = json_object_get_string(json_object_object_get(note, "output"));
    return (st_gauge){
        .log = log,
        .entry = entry,
        .note = note,
        .is_judged = output != NULL,
        .unjudged = json_object_get_string(json_object_object_get(note, "unjudged")),
        .output = output,
        .error = figure(note, "error"),
        .bias = figure(note, "bias"),
        .relative = figure(note, "relative"),
        .condition = figure(note, "condition"),
        .roundoff = figure(note, "roundoff"),
    };
}

void st_gauge_free(st_gauge *gauge)
{
    json_object_put(gauge->note);
    *gauge = (st_gauge){0};
}

json_object *st_gauge_figures(const st_log *log, const st_entry *entry)
{
    json_object *note = st_gauge_read(log, entry).note;
    if (note) {
        json_object_object_del(note, "reads");
        json_object_object_del(note, "writes");
    }
    return note;
}

double st_value_roundoff(const st_log *log, const st_value *value)
{
    const char *type = st_log_text(log, value->dtype);
    if (!strstr(type, "float"))
        return 0;
    if (value->item_size == 2)
        return *type == 'b' ? 0x1p-8 : 0x1p-11;
    return value->item_size == 8 ? 0x1p-53 : value->item_size == 4 ? 0x1p-24 : 0x1p-3;
}

/* Returns the number of buckets, which is 0 if the operand has no sketch. */
static size_t read_sketch(const st_gauge *gauge, const st_value *value, double buckets[BUCKETS])
{
    char *key = st_format("%s %d", st_log_text(gauge->log, value->name), value->item);
    json_object *all =
        json_object_object_get(gauge->note, value->role == STEPTRACE_READ ? "reads" : "writes");
    json_object *sketch = json_object_object_get(all, key);
    free(key);
    size_t count = json_object_is_type(sketch, json_type_array) ? json_object_array_length(sketch) : 0;
    for (size_t i = 0; i < count && i < BUCKETS; i++)
        buckets[i] = json_object_get_double(json_object_array_get_idx(sketch, i));
    return count > BUCKETS ? 0 : count;
}

st_distance st_operand_distance(const st_gauge *own, const st_value *value, const st_gauge *twin)
{
    size_t position = (size_t)(value - own->log->values.items) - own->entry->first_value;
    const st_value *other =
        twin->entry ? st_value_twin(twin->log, twin->entry, own->log, value, position) : NULL;
    if (other ? st_value_same(own->log, value, twin->log, other) : !(value->flags & STEPTRACE_GENERATOR))
        return (st_distance){.is_sketched = true};
    if (!other || !st_value_roundoff(own->log, value))
        return (st_distance){INFINITY, INFINITY, INFINITY, true};
    double norm = fmax(fmax(value->summary.norm, other->summary.norm), 1e-30);
    double in_norm = fabs(value->summary.norm - other->summary.norm) / norm;
    double gaps[BUCKETS];
    double theirs[BUCKETS];
    size_t count = read_sketch(own, value, gaps);
    if (!count || count != read_sketch(twin, other, theirs))
        return (st_distance){in_norm, in_norm, in_norm, false};
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        gaps[i] = fabs(gaps[i] - theirs[i]) / norm;
        squares += gaps[i] * gaps[i];
    }
    qsort(gaps, count, sizeof *gaps, st_compare_doubles);
    return (st_distance){fmax(sqrt(squares), in_norm), gaps[count / 2] * sqrt((double)count), in_norm, true};
}
