/* What a run with a fix did otherwise than the recording. */
#include "base/value.h"
#include "bisect/align.h"
#include "bisect/difference.h"
#include "bisect/fix_run.h"
#include "store/cursor.h"

#include <stdlib.h>

/* Whether a value with that role is another in `log`, at a step's first point of that kind. */
static bool differs_at(const st_log *records, const st_log *log, int64_t step, uint32_t kind, uint16_t role,
                       bool if_missing)
{
    const st_entry *then = st_find_entry(records, step, kind);
    const st_entry *now = st_find_entry(log, step, kind);
    for (size_t i = 0; then && now && i < then->value_count; i++) {
        const st_value *value = &records->values.items[then->first_value + i];
        if (value->role != role)
            continue;
        const st_value *twin = st_value_twin(log, now, records, value, i);
        if (twin ? !st_value_same(records, value, log, twin) : if_missing)
            return true;
    }
    return false;
}

bool st_differs_after(const st_fix_run *run, const st_case *recorded, uint16_t role, int64_t step)
{
    for (size_t i = 0; i < run->trial.ranks.count; i++)
        if (differs_at(&recorded->records.items[i], &run->trial.ranks.items[i].log, step, STEPTRACE_UPDATE,
                       role, true))
            return true;
    return false;
}

static bool is_data(const st_log *log, const st_value *value)
{
    return (value->role == STEPTRACE_INPUT || value->flags & STEPTRACE_BATCH) &&
           !st_value_is_text(log, value);
}

/* From each digest to the only step that has it, or to `SHARED`. */
enum {
    SHARED = INT32_MAX
};

static st_map index_data(const st_log *log, int64_t first, int64_t last)
{
    st_map steps = {0};
    ST_EACH_ENTRY (entry, log) {
        ST_EACH_VALUE (value, log, entry) {
            if (entry->step < first || entry->step > last || entry->kind == STEPTRACE_SNAPSHOT ||
                !is_data(log, value))
                continue;
            size_t known = st_map_get(&steps, value->summary.digest.low);
            size_t step = (size_t)entry->step;
            st_need(st_map_set(&steps, value->summary.digest.low,
                               known == ST_NONE || known == step ? step : SHARED));
        }
    }
    return steps;
}

static bool has_fetched(const st_log *log, int64_t step)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry->kind == STEPTRACE_FETCH && entry->step >= step - 1 && entry->step <= step &&
                is_data(log, value))
                return true;
    return false;
}

/* Some tensors say nothing about which samples these are: one that several steps have, such as a mask of
 * ones; a single number, such as a count of steps; and, beside a loader's batch, what the job may have drawn
 * from the restored generators. */
static st_data_match match_rank(const st_log *records, const st_log *log, int64_t step)
{
    /* A job that resumed from another checkpoint is elsewhere in its run, whatever batches it draws. */
    if (differs_at(records, log, step, STEPTRACE_TOP, STEPTRACE_COUNTER, false))
        return ST_OTHER_DATA;
    st_map recorded = index_data(records, 0, INT64_MAX);
    st_map seen = index_data(log, step - 1, INT64_MAX);
    bool has_all = true;
    bool has_some = false;
    bool has_loader = has_fetched(records, step);
    ST_EACH_ENTRY (entry, records) {
        ST_EACH_VALUE (value, records, entry) {
            if (entry->step < step - 1 || entry->step > step || entry->kind == STEPTRACE_SNAPSHOT ||
                !is_data(records, value))
                continue;
            bool is_seen = st_map_get(&seen, value->summary.digest.low) != ST_NONE;
            has_all &= is_seen || entry->step < step;
            st_tensor tensor = st_value_tensor(records, value);
            has_some |= is_seen && st_tensor_count(&tensor) > 1 &&
                        (!has_loader || entry->kind == STEPTRACE_FETCH) &&
                        st_map_get(&recorded, value->summary.digest.low) != SHARED;
        }
    }
    st_map_free(&recorded);
    st_map_free(&seen);
    return has_all ? ST_SAME_DATA : has_some ? ST_AMENDED_DATA : ST_OTHER_DATA;
}

st_data_match st_match_data(const st_fix_run *run, const st_case *recorded)
{
    st_data_match worst = ST_SAME_DATA;
    for (size_t i = 0; i < run->trial.ranks.count; i++) {
        st_data_match match =
            match_rank(&recorded->records.items[i], &run->trial.ranks.items[i].log, recorded->request.first);
        worst = match > worst ? match : worst;
    }
    return worst;
}

bool st_data_repeats(const st_fix_run *a, const st_fix_run *b, int64_t step)
{
    for (size_t i = 0; i < a->trial.ranks.count; i++)
        if (match_rank(&a->trial.ranks.items[i].log, &b->trial.ranks.items[i].log, step) != ST_SAME_DATA)
            return false;
    return true;
}

static bool is_compared(const st_log *log, const st_entry *entry, const st_value *value)
{
    if (st_entry_is_event(entry))
        return value->role == STEPTRACE_WRITE && !(entry->flags & STEPTRACE_UNWRITTEN);
    return st_value_is_material(log, entry, value) || value->role == STEPTRACE_HYPERPARAMETER ||
           is_data(log, value);
}

/* NULL if the values that both entries have are equal. */
static char *describe_values(const st_log *before, const st_entry *twin, const st_log *log,
                             const st_entry *entry)
{
    for (size_t i = 0; twin && i < entry->value_count; i++) {
        const st_value *value = &log->values.items[entry->first_value + i];
        const st_value *was =
            is_compared(log, entry, value) ? st_value_twin(before, twin, log, value, i) : NULL;
        if (!was || st_value_same(before, was, log, value))
            continue;
        char *how = st_describe_difference(before, was, log, value);
        const char *name = st_log_text(log, value->name);
        char *text =
            st_entry_is_event(entry)
                ? st_format("its %s differs: %s", name, how)
                : st_format("%s %s differs at %s: %s",
                            st_role_name(is_data(log, value) ? STEPTRACE_INPUT : value->role),
                            value->role == STEPTRACE_LOSS ? "value" : name, st_point_name(entry->kind), how);
        free(how);
        return text;
    }
    return NULL;
}

/* Replays do not all hash a data loader's operators, nor see a collective's result arrive at the same place.
 */
static bool is_in_lockstep(const st_entry *entry)
{
    return st_entry_is_work(entry) && entry->phase != STEPTRACE_PHASE_DATA &&
           !(entry->flags & STEPTRACE_ARRIVAL);
}

static const st_entry *next_event(const st_log *log, const st_entry *from, int64_t step)
{
    for (; from && from < log->entries.items + log->entries.count && from->step <= step; from++)
        if (from->step == step && is_in_lockstep(from))
            return from;
    return NULL;
}

static char *describe_event(const st_log *before, const st_entry *twin, const st_log *log,
                            const st_entry *event)
{
    if (st_log_same_text(before, twin->name, log, event->name))
        return twin->flags & (STEPTRACE_FAILED | STEPTRACE_UNFINISHED)
                   ? NULL
                   : describe_values(before, twin, log, event);
    char *other = st_describe_event(before, twin);
    char *text = st_format("the recording ran %s here", other);
    free(other);
    return text;
}

/* Events are set side by side from the loop's top, since a replay may lack those before it. */
static st_finding compare_step(const st_log *records, const st_log *events, const st_log *log, int64_t step,
                               const st_entry *from)
{
    const st_entry *top = st_find_entry(log, step, STEPTRACE_TOP);
    const st_entry *twin = top ? st_find_entry(events, step, STEPTRACE_TOP) : events->entries.items;
    ST_EACH_ENTRY (entry, log) {
        char *summary = NULL;
        if (entry->step != step || (from && entry <= from) || entry->flags & STEPTRACE_WARM_UP)
            continue;
        if (st_entry_is_point(entry) && entry->kind != STEPTRACE_SNAPSHOT)
            summary = describe_values(records, st_twin_point(log, entry, records), log, entry);
        else if (is_in_lockstep(entry) && (!top || entry > top) && (twin = next_event(events, twin, step)))
            summary = describe_event(events, twin++, log, entry);
        if (summary)
            return st_finding_at(st_entry_is_point(entry) ? "value" : "event", log, entry, summary);
    }
    return (st_finding){0};
}

static st_finding compare_rank(const st_fix_run *run, const st_case *recorded, size_t rank)
{
    const st_log *records = &recorded->records.items[rank];
    const st_log *log = &run->trial.ranks.items[rank].log;
    int64_t number = run->plan.ranks.items[rank].number;
    const st_log *events = recorded->events && number == recorded->request.rank ? recorded->events : records;
    const st_entry *from = run->plan.start ? st_find_entry(log, run->plan.start, STEPTRACE_SNAPSHOT) : NULL;
    st_finding found = {0};
    for (int64_t step = run->plan.start; !found.kind && step <= recorded->request.last; step++)
        found = compare_step(records, events, log, step, from);
    found.rank = number;
    return found;
}

st_finding st_first_difference(const st_fix_run *run, const st_case *recorded)
{
    st_finding first = {0};
    for (size_t i = 0; i < run->trial.ranks.count; i++) {
        st_finding found = compare_rank(run, recorded, i);
        bool is_better = found.kind && (!first.kind || found.step < first.step ||
                                        (found.step == first.step && found.rank == recorded->request.rank));
        st_finding_free(is_better ? &first : &found);
        first = is_better ? found : first;
    }
    return first;
}
