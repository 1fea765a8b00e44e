/* The ranks' last collectives, in a column for each set of ranks that behave alike. */
#include "bisect/ranks/standstill.h"
#include "report/page_parts.h"

#include <stdlib.h>

enum {
    CALLS_BEFORE = 6,
    CALLS_AFTER = 3,
    MOST_COLUMNS = 12
};

/* Positions in the traffic's calls. Columns line up at their anchors: where the rank disagrees, or else where
 * it waits, or else just past its last call. */
typedef struct {
    size_t first, anchor, end;
    bool disagrees;
} window;

typedef struct {
    size_t rank; /* the first, which stands for all */
    st_numbers ranks;
    bool *awaited; /* by rank */
} column;

static window window_of(const st_standstill *standstill, size_t rank)
{
    const st_log *calls = &standstill->traffic.calls;
    const st_disagreement *found = &standstill->disagreement;
    st_span span = standstill->traffic.spans.items[rank];
    const st_entry *anchor = standstill->waits[rank].call;
    bool disagrees = false;
    for (size_t i = 0; standstill->kind == ST_MISMATCH && i < found->parties.count; i++) {
        if (found->parties.items[i].rank == rank) {
            anchor = found->parties.items[i].call;
            disagrees = true;
        }
    }
    size_t at = anchor ? st_log_index(calls, anchor) : span.end;
    return (window){at > span.first + CALLS_BEFORE ? at - CALLS_BEFORE : span.first, at,
                    at + CALLS_AFTER < span.end ? at + CALLS_AFTER + 1 : span.end, disagrees};
}

static const char *state_of(const st_outcome *outcome, size_t position)
{
    const st_rank_outcome *rank = &outcome->ranks.items[position];
    const st_standstill *standstill = outcome->standstill;
    return standstill->waits[position].call                                    ? "waits"
           : rank->has_raised                                                  ? "raised"
           : rank->has_left                                                    ? "exited"
           : standstill->kind == ST_DEAD_RANK && position == standstill->cause ? "died"
                                                                               : "elsewhere";
}

static uint64_t hash_call(const st_log *calls, const st_entry *call, uint64_t seed)
{
    const uint64_t parts[] = {call->name, call->file, (uint64_t)call->line, (uint64_t)call->step,
                              st_call_signature(calls, call)};
    return st_hash(parts, sizeof parts, seed);
}

/* Equal for ranks that made the same calls from the same lines, in whichever groups. */
static uint64_t behaviour_of(const st_outcome *outcome, size_t rank)
{
    const st_standstill *standstill = outcome->standstill;
    const st_log *calls = &standstill->traffic.calls;
    const st_entry *wait = standstill->waits[rank].call;
    const char *state = state_of(outcome, rank);
    window shown = window_of(standstill, rank);
    const uint64_t parts[] = {shown.anchor - shown.first, shown.disagrees,
                              wait ? hash_call(calls, wait, 0) : 0,
                              wait ? 0 : (uint64_t)st_last_place(&outcome->ranks.items[rank])->line};
    uint64_t hash = st_hash(parts, sizeof parts, st_hash_text(state, 0));
    for (size_t i = shown.first; i < shown.end; i++)
        hash = hash_call(calls, &calls->entries.items[i], hash);
    return hash;
}

static json_object *call_of(const st_log *calls, const st_entry *call, bool is_waited_in)
{
    st_source source = st_source_of(calls, call);
    json_object *object = ST_JSON(
        {"what", st_json_text(st_describe_call(calls, call).text)}, {"step", st_json_count(call->step)},
        {"number", st_json_count(call->ordinal)}, {"group", st_json_text(st_log_text(calls, call->module))},
        {"source", st_json_source(&source)}, {"waits", json_object_new_boolean(is_waited_in)});
    st_source_free(&source);
    return object;
}

static json_object *ranks_of(const st_numbers *ranks)
{
    return ranks->count ? st_json_text(st_show_ranks(ranks->items, ranks->count).text) : NULL;
}

static json_object *describe(const st_outcome *outcome, const column *self)
{
    const st_standstill *standstill = outcome->standstill;
    const st_log *calls = &standstill->traffic.calls;
    const st_entry *wait = standstill->waits[self->rank].call;
    window shown = window_of(standstill, self->rank);
    json_object *list = json_object_new_array();
    for (size_t i = shown.first; i < shown.end; i++)
        json_object_array_add(
            list, call_of(calls, &calls->entries.items[i], wait && st_log_index(calls, wait) == i));
    st_numbers awaited = {0};
    for (size_t i = 0; i < outcome->ranks.count; i++)
        if (self->awaited[i])
            ST_ADD(awaited, outcome->ranks.items[i].rank);
    json_object *object =
        ST_JSON({"ranks", ranks_of(&self->ranks)}, {"count", st_json_count((int64_t)self->ranks.count)},
                {"state", st_json_text(state_of(outcome, self->rank))}, {"awaited", ranks_of(&awaited)},
                {"wait", wait ? call_of(calls, wait, true) : NULL},
                {"place", st_json_source(st_last_place(&outcome->ranks.items[self->rank]))}, {"calls", list},
                {"anchor", st_json_count((int64_t)(shown.anchor - shown.first))},
                {"disagrees", json_object_new_boolean(shown.disagrees)});
    free(awaited.items);
    return object;
}

static void join(column *self, const st_outcome *outcome, size_t rank)
{
    const st_wait *wait = &outcome->standstill->waits[rank];
    ST_ADD(self->ranks, outcome->ranks.items[rank].rank);
    for (size_t i = 0; wait->call && i < wait->channel->members.count; i++) {
        const st_member *member = &wait->channel->members.items[i];
        if (!self->awaited[member->rank])
            self->awaited[member->rank] = st_holds_up(outcome->standstill, rank, member);
    }
}

json_object *st_page_standstill(const st_outcome *outcome)
{
    const st_standstill *standstill = outcome->standstill;
    size_t count = outcome->ranks.count;
    if (!standstill->waits || (!standstill->kind && !standstill->is_hang))
        return NULL;
    uint64_t *behaviours = st_allocate(count, sizeof *behaviours);
    bool *told = st_allocate(count, sizeof *told);
    for (size_t i = 0; i < count; i++)
        behaviours[i] = behaviour_of(outcome, i);
    json_object *columns = json_object_new_array();
    size_t left_out = count;
    for (size_t turn = 0; turn < ST_CIRCLES * count && json_object_array_length(columns) < MOST_COLUMNS;
         turn++) {
        size_t rank = turn % count;
        if (told[rank] || st_circle_of(standstill, rank) > (int)(turn / count))
            continue;
        column next = {.rank = rank, .awaited = st_allocate(count, sizeof(bool))};
        for (size_t i = 0; i < count; i++) {
            if (behaviours[i] == behaviours[rank]) {
                told[i] = true;
                join(&next, outcome, i);
            }
        }
        left_out -= next.ranks.count;
        json_object_array_add(columns, describe(outcome, &next));
        free(next.ranks.items);
        free(next.awaited);
    }
    free(behaviours);
    free(told);
    return ST_JSON({"columns", columns}, {"left_out", st_json_count((int64_t)left_out)});
}
