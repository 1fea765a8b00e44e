#include "bisect/suspects.h"

#include "base/value.h"
#include "bisect/align.h"
#include "store/cursor.h"

static bool has_advanced(const st_log *log, const char *generator)
{
    const st_value *first = NULL;
    ST_EACH_ENTRY (entry, log) {
        const st_value *state =
            st_entry_is_point(entry) ? st_value_find(log, entry, STEPTRACE_RNG, generator) : NULL;
        first = first ? first : state;
        if (state && !st_digest_equal(state->summary.digest, first->summary.digest))
            return true;
    }
    return false;
}

static bool could_explain(const st_log *log, const st_value *value, st_origin origin)
{
    bool in_update = origin.entry->phase == STEPTRACE_PHASE_UPDATE;
    if (value->role == STEPTRACE_HYPERPARAMETER)
        return in_update && origin.kind != ST_ORIGIN_OUTSIDE;
    if (value->role == STEPTRACE_MODE)
        return origin.kind != ST_ORIGIN_OUTSIDE && (origin.entry->module || in_update);
    /* The draws of torch's own generators are events, unless a data loader made them. */
    const char *name = st_log_text(log, value->name);
    return value->role == STEPTRACE_RNG && !in_update && has_advanced(log, name) &&
           (origin.kind == ST_ORIGIN_OUTSIDE || strncmp(name, "torch", 5) != 0);
}

/* Host state that differs at the last point that holds it, up to where the runs were seen to differ. */
static st_suspect find_host_suspect(const st_divergence *divergence, st_origin origin,
                                    const st_entry *seen_at)
{
    const st_log *good = divergence->sides[ST_GOOD].flow.log;
    const st_log *bad = divergence->sides[ST_BAD].flow.log;
    for (const st_entry *point = seen_at + 1;
         point > bad->entries.items && point[-1].step == seen_at->step;) {
        const st_entry *twin = st_entry_is_point(--point) ? st_twin_point(bad, point, good) : NULL;
        for (size_t i = 0; twin && i < point->value_count; i++) {
            const st_value *value = &bad->values.items[point->first_value + i];
            const st_value *other =
                could_explain(bad, value, origin) ? st_value_twin(good, twin, bad, value, i) : NULL;
            if (other && !st_value_same(good, other, bad, value))
                return (st_suspect){value->role, st_format("%s", st_log_text(bad, value->name))};
        }
        if (twin && point->kind == STEPTRACE_CALL)
            break;
    }
    return (st_suspect){0};
}

static bool could_hold(const st_log *log, const st_value *all, const st_value *batch)
{
    if (all->role != STEPTRACE_VARIABLE || all->dtype != batch->dtype || !all->dimensions ||
        all->dimensions != batch->dimensions)
        return false;
    st_tensor whole = st_value_tensor(log, all);
    st_tensor part = st_value_tensor(log, batch);
    return whole.layout[0] > part.layout[0] &&
           memcmp(whole.layout + 1, part.layout + 1, (all->dimensions - 1U) * sizeof *whole.layout) == 0;
}

/* After a jump no event shows where a batch comes from. A dataset in memory is a tensor of the same samples.
 */
static st_suspect find_dataset(const st_divergence *divergence, const st_value *batch)
{
    const st_log *good = divergence->sides[ST_GOOD].flow.log;
    const st_log *bad = divergence->sides[ST_BAD].flow.log;
    const st_entry *start = st_find_entry(bad, -1, STEPTRACE_SNAPSHOT);
    const st_entry *twin = st_find_entry(good, -1, STEPTRACE_SNAPSHOT);
    for (size_t i = 0; start && twin && i < start->value_count; i++) {
        const st_value *value = &bad->values.items[start->first_value + i];
        const st_value *other =
            could_hold(bad, value, batch) ? st_value_twin(good, twin, bad, value, i) : NULL;
        if (other && !st_value_same(good, other, bad, value))
            return (st_suspect){value->role, st_format("%s", st_log_text(bad, value->name))};
    }
    return (st_suspect){0};
}

st_suspect st_find_suspect(const st_divergence *divergence, st_origin origin, const st_entry *seen_at)
{
    const st_flow *flow = &divergence->sides[origin.side].flow;
    const st_value *name = origin.kind == ST_ORIGIN_OUTSIDE ? st_flow_name(flow, origin.value, false) : NULL;
    if (name && (name->role < STEPTRACE_VARIABLE || name->flags & STEPTRACE_LONG_LIVED))
        return (st_suspect){name->role, st_format("%s", st_log_text(flow->log, name->name))};
    bool is_final = origin.kind == ST_ORIGIN_COMPUTED || origin.kind == ST_ORIGIN_GENERATOR ||
                    origin.kind == ST_ORIGIN_UNSEEN || origin.entry->kind == STEPTRACE_HOST;
    st_suspect found = is_final ? (st_suspect){0} : find_host_suspect(divergence, origin, seen_at);
    if (found.name || !name)
        return found;
    uint16_t holder = st_flow_owner(flow, name)->kind;
    if (holder == STEPTRACE_SNAPSHOT) /* in step 0's, no variable has proved long-lived yet */
        return (st_suspect){name->role, st_format("%s", st_log_text(flow->log, name->name))};
    return holder == STEPTRACE_FETCH && origin.side == ST_BAD ? find_dataset(divergence, name) : found;
}
