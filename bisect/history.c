#include "bisect/history.h"

#include "base/value.h"

#include <stdlib.h>
#include <string.h>

uint64_t st_value_key(const st_log *log, const st_value *value)
{
    const char *name = st_log_text(log, value->name);
    return st_hash_text(name, value->role);
}

const st_tensor_history *st_history_find(const st_history *history, const st_log *log, const st_value *value)
{
    size_t at = st_map_get(&history->index, st_value_key(log, value));
    return at == ST_NONE ? NULL : &history->tensors.items[at];
}

static st_tensor_history first_sight(const st_entry *point, const st_value *value)
{
    const st_summary *summary = &value->summary;
    st_tensor_history tensor = {
        .since = -1, .digest = summary->digest, .changed_at = point->step > 1 ? point->step : -1};
    /* Variables are first seen in the warm-up steps; what appears later was computed. */
    if (point->step > 1 || (point->kind == STEPTRACE_UPDATE && value->role == STEPTRACE_MOMENT))
        return tensor;
    tensor.first_infinities = summary->positive_infinities + summary->negative_infinities;
    tensor.first_nans = value->role == STEPTRACE_WEIGHT ? 0 : summary->nans;
    return tensor;
}

void st_history_add(st_history *history, const st_log *log, const st_entry *point)
{
    ST_EACH_VALUE (value, log, point) {
        if (!st_role_is_state_tensor(value->role) && value->role != STEPTRACE_VARIABLE)
            continue;
        uint64_t key = st_value_key(log, value);
        size_t at = st_map_get(&history->index, key);
        if (at == ST_NONE && point->step > 1 && !st_non_finite(&value->summary))
            continue; /* bounds the table when names come and go */
        if (at == ST_NONE) {
            at = history->tensors.count;
            st_need(st_map_set(&history->index, key, at));
            ST_ADD(history->tensors, first_sight(point, value));
        }
        st_tensor_history *tensor = &history->tensors.items[at];
        const st_summary *summary = &value->summary;
        tensor->changed_at =
            st_digest_equal(tensor->digest, summary->digest) ? tensor->changed_at : point->step;
        tensor->digest = summary->digest;
        if (summary->nans <= tensor->first_nans &&
            summary->positive_infinities + summary->negative_infinities <= tensor->first_infinities) {
            tensor->since = -1;
        } else if (tensor->since < 0) {
            tensor->since = point->step;
            tensor->ordinal = point->ordinal;
        }
    }
}

void st_history_free(st_history *history)
{
    free(history->tensors.items);
    st_map_free(&history->index);
    *history = (st_history){0};
}
