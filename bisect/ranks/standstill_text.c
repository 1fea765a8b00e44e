/* Puts a standstill into words. */
#include "bisect/ranks/standstill.h"

#include <inttypes.h>
#include <json.h>
#include <stdlib.h>

enum {
    MOST_LINES = 8
};

st_short st_describe_call(const st_log *log, const st_entry *call)
{
    json_object *detail = json_tokener_parse(st_log_text(log, call->detail));
    int64_t count = json_object_get_int64(json_object_object_get(detail, "count"));
    const char *dtype = json_object_get_string(json_object_object_get(detail, "dtype"));
    const char *reduction = json_object_get_string(json_object_object_get(detail, "reduction"));
    const char *root = json_object_get_string(json_object_object_get(detail, "root"));
    st_short text;
    int length = sprintf(text.text, "%.40s", st_log_text(log, call->name));
    if (reduction && strcmp(reduction, "sum") != 0)
        length += sprintf(text.text + length, " (%.32s)", reduction);
    if (dtype && count >= 0)
        length += sprintf(text.text + length, " of %" PRId64 " %.32s", count, dtype);
    else if (dtype)
        length += sprintf(text.text + length, " of %.32s", dtype);
    if (root)
        sprintf(text.text + length, " with root %.20s", root);
    json_object_put(detail);
    return text;
}

static st_short describe_channel(const st_traffic *traffic, const st_entry *call)
{
    const st_channel *channel = st_traffic_channel_of(traffic, call);
    const st_group *group = &traffic->groups.items[channel->group];
    const st_numbers *ranks = &group->ranks;
    st_short text;
    int length = sprintf(text.text, "call %d in group %.100s", call->ordinal, group->name);
    if (channel->is_between_peers && (size_t)channel->from < ranks->count &&
        (size_t)channel->to < ranks->count)
        sprintf(text.text + length, " from rank %" PRId64 " to %" PRId64, ranks->items[channel->from],
                ranks->items[channel->to]);
    return text;
}

static char *describe_place(const st_log *log, const st_entry *call)
{
    return st_format("%s in step %" PRId64 " at %s:%d   %s", st_describe_call(log, call).text, call->step,
                     st_log_text(log, call->file), call->line, st_log_text(log, call->code));
}

/* Takes the list over. */
static st_short show_ranks(st_numbers ranks)
{
    if (ranks.count)
        qsort(ranks.items, ranks.count, sizeof *ranks.items, st_compare_numbers);
    st_short text = st_show_ranks(ranks.items, ranks.count);
    free(ranks.items);
    return text;
}

static bool wait_alike(const st_wait *a, const st_wait *b)
{
    return b->call && a->channel == b->channel && a->call->ordinal == b->call->ordinal &&
           a->call->line == b->call->line && a->call->name == b->call->name &&
           a->call->detail == b->call->detail;
}

bool st_holds_up(const st_standstill *standstill, size_t rank, const st_member *member)
{
    const st_wait *wait = &standstill->waits[rank];
    const st_log *calls = &standstill->traffic.calls;
    if (wait_alike(wait, &standstill->waits[member->rank]))
        return false;
    const st_entry *met =
        st_traffic_call(&standstill->traffic, wait->channel, member->rank, wait->call->ordinal);
    return st_is_awaited(standstill, rank, member) ||
           (met && st_call_signature(calls, met) != st_call_signature(calls, wait->call));
}

static char *describe_wait(const st_standstill *standstill, const st_outcome *outcome, size_t rank,
                           bool *told)
{
    const st_wait *wait = &standstill->waits[rank];
    const st_log *calls = &standstill->traffic.calls;
    st_numbers waiting = {0};
    st_numbers awaited = {0};
    for (size_t i = 0; i < wait->channel->members.count; i++) {
        const st_member *member = &wait->channel->members.items[i];
        int64_t number = outcome->ranks.items[member->rank].rank;
        bool is_alike = wait_alike(wait, &standstill->waits[member->rank]);
        told[member->rank] |= is_alike;
        if (is_alike)
            ST_ADD(waiting, number);
        else if (st_holds_up(standstill, rank, member))
            ST_ADD(awaited, number);
    }
    bool is_one = waiting.count == 1;
    bool is_known = awaited.count > 0;
    st_short others = show_ranks(awaited);
    char *place = describe_place(calls, wait->call);
    char *line = st_format("%s wait%s%s%s in %s: %s", show_ranks(waiting).text, is_one ? "s" : "",
                           is_known ? " for " : "", is_known ? others.text : "",
                           describe_channel(&standstill->traffic, wait->call).text, place);
    free(place);
    return line;
}

int st_circle_of(const st_standstill *standstill, size_t rank)
{
    const st_channel *channel = standstill->waits[rank].channel;
    size_t at = 0;
    if (!channel)
        return rank == standstill->cause ? 0 : 2;
    while (rank != standstill->cause && at < channel->members.count &&
           channel->members.items[at].rank != standstill->cause)
        at++;
    return rank == standstill->cause ? 0 : at < channel->members.count ? 1 : 2;
}

void st_describe_waits(const st_standstill *standstill, const st_outcome *outcome, st_strings *lines)
{
    size_t count = outcome->ranks.count;
    bool *told = st_allocate(count, sizeof *told);
    size_t shown = 0;
    size_t others = 0;
    for (int circle = 0; circle < ST_CIRCLES; circle++) {
        for (size_t rank = 0; rank < count; rank++) {
            if (!standstill->waits[rank].call || told[rank] || st_circle_of(standstill, rank) > circle)
                continue;
            if (shown++ < MOST_LINES)
                ST_ADD(*lines, describe_wait(standstill, outcome, rank, told));
            else
                others += told[rank] = true;
        }
    }
    if (others)
        ST_ADD(*lines, st_format("%zu more ranks wait in other calls", others));
    free(told);
}

static st_short show_side(const st_standstill *standstill, const st_outcome *outcome, const st_party *like)
{
    const st_disagreement *found = &standstill->disagreement;
    st_numbers ranks = {0};
    for (size_t i = 0; i < found->parties.count; i++)
        if (!like || found->parties.items[i].side == like->side)
            ST_ADD(ranks, outcome->ranks.items[found->parties.items[i].rank].rank);
    return show_ranks(ranks);
}

static char *summarise_mismatch(const st_standstill *standstill, const st_outcome *outcome)
{
    const st_disagreement *found = &standstill->disagreement;
    const st_log *calls = &standstill->traffic.calls;
    if (found->kind == ST_CYCLE)
        return st_format("%s wait for each other, in different calls",
                         show_side(standstill, outcome, NULL).text);
    const st_party *caller = found->culprit->call ? found->culprit : found->witness;
    const st_party *other = caller == found->culprit ? found->witness : found->culprit;
    st_short own = show_side(standstill, outcome, caller);
    st_short others = show_side(standstill, outcome, other);
    st_short channel = describe_channel(&standstill->traffic, caller->call);
    if (found->kind == ST_EXITED || !other->call)
        return st_format("%s exited, while %s called %s (%s)", others.text, own.text,
                         st_describe_call(calls, caller->call).text, channel.text);
    if (found->kind == ST_SHIFTED)
        return st_format("%s skipped or added a call: from %s on, its calls meet the wrong ones of %s",
                         own.text, channel.text, others.text);
    return st_format("%s called %s, but %s called %s (%s)", own.text,
                     st_describe_call(calls, caller->call).text, others.text,
                     st_describe_call(calls, other->call).text, channel.text);
}

char *st_summarise_standstill(const st_standstill *standstill, const st_outcome *outcome)
{
    const st_rank_outcome *rank = &outcome->ranks.items[standstill->cause];
    if (standstill->kind == ST_MISMATCH)
        return summarise_mismatch(standstill, outcome);
    if (standstill->kind == ST_DEAD_RANK)
        return st_format("rank %" PRId64 " ended first, with no exception and no exit", rank->rank);
    if (standstill->kind == ST_STUCK_RANK)
        return st_format("rank %" PRId64 " is stuck %s, and the others wait for it", rank->rank,
                         rank->stacks.in_loader ? "in its data loader" : "outside any collective");
    const st_entry *call = standstill->waits[standstill->cause].call;
    return st_format("%s never finished, although no rank of the trace is missing from it",
                     st_describe_call(&standstill->traffic.calls, call).text);
}

void st_describe_sides(const st_standstill *standstill, const st_outcome *outcome, st_strings *lines)
{
    const st_disagreement *found = &standstill->disagreement;
    st_map told = {0};
    size_t shown = 0;
    for (size_t i = 0; found->kind != ST_CYCLE && i < found->parties.count && shown < MOST_LINES; i++) {
        const st_party *party = &found->parties.items[i];
        if (!party->call || st_map_get(&told, party->side) != ST_NONE)
            continue;
        st_need(st_map_set(&told, party->side, shown++));
        char *place = describe_place(&standstill->traffic.calls, party->call);
        ST_ADD(*lines, st_format("%s: %s", show_side(standstill, outcome, party).text, place));
        free(place);
    }
    st_map_free(&told);
    if (found->shifted_since > 0)
        ST_ADD(*lines,
               st_format("these ranks' calls have been out of step since step %" PRId64 ", which may be why",
                         found->shifted_since));
}
