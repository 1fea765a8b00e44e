#include "replay/compare.h"

#include "base/value.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *st_role_name(uint16_t role)
{
    static const char *const names[] = {
        [STEPTRACE_WEIGHT] = "weight",
        [STEPTRACE_BUFFER] = "buffer",
        [STEPTRACE_MOMENT] = "optimizer state",
        [STEPTRACE_GRADIENT] = "gradient",
        [STEPTRACE_HYPERPARAMETER] = "hyperparameters",
        [STEPTRACE_SCHEDULER] = "scheduler",
        [STEPTRACE_SCALER] = "loss scaler",
        [STEPTRACE_RNG] = "generator",
        [STEPTRACE_MODE] = "eval and frozen",
        [STEPTRACE_VARIABLE] = "variable",
        [STEPTRACE_INPUT] = "input",
        [STEPTRACE_LOSS] = "loss",
    };
    return role < ST_COUNT(names) && names[role] ? names[role] : "value";
}

const char *st_point_name(uint32_t kind)
{
    static const char *const names[] = {
        [STEPTRACE_ORIGIN] = "the start",        [STEPTRACE_SNAPSHOT] = "the snapshot",
        [STEPTRACE_TOP] = "the loop's top",      [STEPTRACE_FETCH] = "the data loader",
        [STEPTRACE_CALL] = "the model call",     [STEPTRACE_BACKWARD] = "the backward call",
        [STEPTRACE_UPDATE] = "the update's end",
    };
    return kind < ST_COUNT(names) && names[kind] ? names[kind] : "an entry";
}

static void note(st_comparison *comparison, int64_t step, const char *format, ...) ST_PRINTF(3);
static void note(st_comparison *comparison, int64_t step, const char *format, ...)
{
    if (comparison->step >= 0)
        return;
    comparison->step = step;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(comparison->difference, sizeof comparison->difference, format, arguments);
    va_end(arguments);
}

/* Variables hold clock readings and the like. Whatever of them matters shows in the results. */
static bool is_checked(const st_log *log, const st_value *value)
{
    if (value->role == STEPTRACE_INPUT)
        return !st_value_is_text(log, value);
    return value->role == STEPTRACE_LOSS || value->role < STEPTRACE_VARIABLE;
}

/* A tensor that is passed twice is listed once, and one process may pass a copy instead. */
static bool has_input(const st_log *log, const st_entry *entry, st_digest digest)
{
    ST_EACH_VALUE (value, log, entry)
        if (value->role == STEPTRACE_INPUT && st_digest_equal(value->summary.digest, digest))
            return true;
    return false;
}

/* True if any value differs. */
static bool compare_values(st_comparison *comparison, const st_log *reference, const st_entry *entry,
                           const st_log *replay, const st_entry *twin)
{
    bool differs = false;
    for (size_t i = 0; i < entry->value_count; i++) {
        const st_value *value = &reference->values.items[entry->first_value + i];
        if (!is_checked(reference, value))
            continue;
        const st_value *other = st_value_twin(replay, twin, reference, value, i);
        if (other ? st_value_same(reference, value, replay, other)
                  : value->role == STEPTRACE_RNG || has_input(replay, twin, value->summary.digest))
            continue;
        differs = true;
        comparison->distance = fmax(comparison->distance, other ? st_value_distance(value, other) : INFINITY);
        note(comparison, entry->step, "%s %s %s at %s of step %" PRId64, st_role_name(value->role),
             value->role == STEPTRACE_LOSS ? "value" : st_log_text(reference, value->name),
             other ? "differs" : "is missing", st_point_name(entry->kind), entry->step);
    }
    return differs;
}

static void compare_point(st_comparison *comparison, const st_log *reference, const st_entry *entry,
                          const st_log *replay, const st_entry *twin, int64_t first)
{
    bool counts = entry->step >= first || entry->kind == STEPTRACE_SNAPSHOT;
    if (!twin) {
        if (entry->kind == STEPTRACE_FETCH)
            return;
        note(comparison, entry->step, "the replay did not reach %s of step %" PRId64 " (%s:%d)",
             st_point_name(entry->kind), entry->step, st_log_text(reference, entry->file), entry->line);
        comparison->broken |= counts;
        return;
    }
    bool differs = compare_values(comparison, reference, entry, replay, twin);
    if (entry->kind != STEPTRACE_BACKWARD && entry->kind != STEPTRACE_UPDATE)
        comparison->broken |= differs && counts;
    else if (counts)
        comparison->results_differ |= differs;
    else if (entry->kind == STEPTRACE_UPDATE)
        comparison->start_differs = differs;
    if (entry->kind == STEPTRACE_SNAPSHOT && entry->step == first)
        comparison->start_differs = false;
}

/* The collectives of a rank that ran alone, against the gathered ones. An entry's module is its key. */
typedef struct {
    const st_log *reference, *replay;
    st_map unmet; /* the reference's calls by their keys, with ST_NONE once the replay has made them */
    size_t next;  /* in the replay */
    int64_t first;
    bool any;
} calls;

static bool is_followed_call(const st_entry *entry)
{
    return entry->kind == STEPTRACE_EXCHANGE && !(entry->flags & (STEPTRACE_WARM_UP | STEPTRACE_ARRIVAL));
}

/* See replay/alone.c for those of a plan. */
static int64_t step_of(const st_entry *call)
{
    return call->ordinal >= 0 ? call->ordinal : call->step;
}

static uint64_t key_of(const st_log *log, const st_entry *entry)
{
    const char *key = st_log_text(log, entry->module);
    return st_hash_text(key, 0);
}

static calls list_calls(const st_log *reference, const st_log *replay, int64_t first)
{
    calls self = {reference, replay, .first = first};
    ST_EACH_ENTRY (entry, reference) {
        self.any |= entry->kind == STEPTRACE_EXCHANGE;
        if (is_followed_call(entry))
            st_need(st_map_set(&self.unmet, key_of(reference, entry), st_log_index(reference, entry)));
    }
    return self;
}

static void note_call(st_comparison *comparison, const st_log *log, const st_entry *call, const char *before,
                      const char *after)
{
    note(comparison, step_of(call), "%s %s at %s:%d in step %" PRId64 "%s", before,
         st_log_text(log, call->name), st_log_text(log, call->file), call->line, step_of(call), after);
}

/* Only hashed steps have digests of what is sent, since fresh memory is left as it is in others. */
static void compare_sent(st_comparison *comparison, const calls *self, const st_entry *call,
                         const st_entry *twin)
{
    for (size_t i = 0; call->step >= self->first && i < call->value_count && i < twin->value_count; i++) {
        const st_value *own = &self->replay->values.items[call->first_value + i];
        const st_value *other = &self->reference->values.items[twin->first_value + i];
        if (st_value_same(self->replay, own, self->reference, other))
            continue;
        note_call(comparison, self->replay, call, "what is sent to", " differs");
        comparison->results_differ = true;
        comparison->distance = fmax(comparison->distance, st_value_distance(own, other));
    }
}

/* Goes on through the replay up to `end`, so that the first difference is the one that is named. */
static void compare_calls(st_comparison *comparison, calls *self, size_t end)
{
    for (; self->any && self->next < end; self->next++) {
        const st_entry *call = &self->replay->entries.items[self->next];
        if (!is_followed_call(call))
            continue;
        size_t twin = st_map_get(&self->unmet, key_of(self->replay, call));
        if (twin != ST_NONE) {
            st_need(st_map_set(&self->unmet, key_of(self->replay, call), ST_NONE));
            compare_sent(comparison, self, call, &self->reference->entries.items[twin]);
        } else if (st_find_entry(self->reference, call->step, STEPTRACE_UPDATE)) {
            note_call(comparison, self->replay, call, "only the replay calls", "");
            comparison->broken = true;
        }
    }
}

static void finish_calls(st_comparison *comparison, calls *self, int64_t last)
{
    compare_calls(comparison, self, self->replay->entries.count);
    ST_EACH_ENTRY (call, self->reference) {
        if (is_followed_call(call) && step_of(call) < last &&
            st_map_get(&self->unmet, key_of(self->reference, call)) != ST_NONE) {
            note_call(comparison, self->reference, call, "the replay did not call", "");
            comparison->broken = true;
        }
    }
    st_map_free(&self->unmet);
}

static bool is_followed(const st_entry *entry)
{
    return st_entry_is_point(entry) && !(entry->flags & STEPTRACE_WARM_UP);
}

st_comparison st_compare(const st_log *reference, const st_log *replay, int64_t first)
{
    return st_compare_until(reference, replay, first, INT64_MAX);
}

st_comparison st_compare_until(const st_log *reference, const st_log *replay, int64_t first, int64_t last)
{
    st_comparison comparison = {.step = -1};
    /* The recorded host ran ahead of its device, past the launch at which a blocking replay stops. */
    const st_entry *stop = st_find_flagged_event(replay, STEPTRACE_FAULTED);
    stop = stop ? stop : st_find_unfinished(replay);
    bool stops_early = stop && stop->stream && reference->entries.count &&
                       !st_find_entry(reference, reference->entries.items[reference->entries.count - 1].step,
                                      STEPTRACE_UPDATE);
    last = stops_early && stop->step < last ? stop->step : last;
    calls made = list_calls(reference, replay, first);
    ST_EACH_ENTRY (entry, reference) {
        comparison.point = comparison.step < 0 ? entry->kind : comparison.point;
        if (!is_followed(entry) || entry->ordinal < 0 || entry->kind == STEPTRACE_ORIGIN)
            continue;
        const st_entry *twin = st_find_point(replay, entry->step, entry->ordinal);
        if (twin || entry->kind != STEPTRACE_FETCH)
            compare_calls(&comparison, &made, twin ? st_log_index(replay, twin) : replay->entries.count);
        if (twin || entry->step < last)
            compare_point(&comparison, reference, entry, replay, twin, first);
    }
    finish_calls(&comparison, &made, last);
    /* A step that was cut short in the recording may go further in the replay. */
    ST_EACH_ENTRY (entry, replay) {
        if (!is_followed(entry) || entry->ordinal >= 0 || entry->kind == STEPTRACE_FETCH ||
            entry->step < first || !st_find_entry(reference, entry->step, STEPTRACE_UPDATE))
            continue;
        note(&comparison, entry->step, "only the replay passes %s at %s:%d in step %" PRId64,
             st_point_name(entry->kind), st_log_text(replay, entry->file), entry->line, entry->step);
        comparison.broken = true;
    }
    return comparison;
}
