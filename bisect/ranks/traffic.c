#include "bisect/ranks/traffic.h"

#include "store/cursor.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LARGEST_GROUP = 1 << 20,
    STEPS_AFTER_PARTING = 2
};

uint64_t st_call_signature(const st_log *log, const st_entry *call)
{
    bool is_between_peers = strchr(st_log_text(log, call->module), '|') != NULL;
    return st_hash_text(st_log_text(log, call->detail),
                        is_between_peers ? 0 : st_hash_text(st_log_text(log, call->name), 0));
}

uint64_t st_call_site(const st_log *log, const st_entry *call)
{
    uint64_t line = st_hash_text(st_log_text(log, call->file), (uint64_t)call->line);
    return st_hash_text(st_log_text(log, call->module), st_hash_text(st_log_text(log, call->name), line));
}

static size_t find_group(st_traffic *traffic, const char *name, size_t length)
{
    uint64_t key = st_hash(name, length, 0);
    if (st_map_get(&traffic->group_index, key) == ST_NONE) {
        st_need(st_map_set(&traffic->group_index, key, traffic->groups.count));
        ST_ADD(traffic->groups, (st_group){.name = st_format("%.*s", (int)length, name)});
    }
    return st_map_get(&traffic->group_index, key);
}

static void list_members(st_group *group, const char *list)
{
    size_t at = 0;
    for (char *end = NULL; *list && at < group->ranks.count; list = end + 1) {
        int64_t rank = strtoll(list, &end, 10);
        int64_t last = *end == '-' ? strtoll(end + 1, &end, 10) : rank;
        for (; rank <= last && rank < INT32_MAX && at < group->ranks.count; rank++)
            group->ranks.items[at++] = rank;
        if (*end != ',')
            break;
    }
    group->is_listed = at > 0;
}

static void add_group(st_traffic *traffic, int64_t number, const st_log *log, const st_entry *entry)
{
    const char *name = st_log_text(log, entry->module);
    size_t index = find_group(traffic, name, strlen(name));
    st_group *group = &traffic->groups.items[index];
    const char *size = strchr(st_log_text(log, entry->detail), ':');
    for (long wanted = size ? strtol(size + 1, NULL, 10) : 0;
         (long)group->ranks.count < wanted && group->ranks.count < LARGEST_GROUP;)
        ST_ADD(group->ranks, -1);
    if (!group->is_listed)
        list_members(group, st_log_text(log, entry->name));
    if (entry->ordinal >= 0 && (size_t)entry->ordinal < group->ranks.count)
        group->ranks.items[entry->ordinal] = number;
}

static size_t channel_position(const st_traffic *traffic, const char *name)
{
    return st_map_get(&traffic->channel_index, st_hash_text(name, 0));
}

static st_channel *find_channel(st_traffic *traffic, const char *name)
{
    if (channel_position(traffic, name) != ST_NONE)
        return &traffic->channels.items[channel_position(traffic, name)];
    size_t length = strcspn(name, "|");
    st_channel channel = {st_format("%s", name), find_group(traffic, name, length), .parted = INT64_MAX};
    channel.is_between_peers =
        name[length] && sscanf(name + length, "|%9d>%9d", &channel.from, &channel.to) == 2;
    st_need(st_map_set(&traffic->channel_index, st_hash_text(name, 0), traffic->channels.count));
    ST_ADD(traffic->channels, channel);
    return &traffic->channels.items[traffic->channels.count - 1];
}

static st_member *find_member(st_traffic *traffic, st_channel *channel)
{
    size_t rank = traffic->steps.count;
    if (!channel->members.count || channel->members.items[channel->members.count - 1].rank != rank) {
        ST_ADD(channel->members, (st_member){.rank = rank});
        ST_ADD(traffic->touched, (size_t)(channel - traffic->channels.items));
    }
    return &channel->members.items[channel->members.count - 1];
}

static void add_tally(st_member *member, const st_log *log, const st_entry *call)
{
    uint64_t signature = st_call_signature(log, call);
    st_tally *total = &member->total;
    bool is_new_step = !member->tallies.count || total->step != call->step;
    *total = (st_tally){call->step, total->issued + 1, st_hash(&signature, sizeof signature, total->chain)};
    if (is_new_step)
        ST_ADD(member->tallies, *total);
    member->tallies.items[member->tallies.count - 1] = *total;
}

static void add_call(st_traffic *traffic, st_channel *channel, st_member *member, const st_log *log,
                     const st_entry *call)
{
    channel->has_hole |= traffic->is_running && call->ordinal >= channel->first_compared &&
                         call->ordinal > member->total.issued;
    if (!channel->first_compared || call->ordinal >= channel->first_compared)
        add_tally(member, log, call);
    else if (call->ordinal >= member->total.issued)
        member->total.issued = call->ordinal + 1;
    uint64_t site = st_call_site(log, call);
    if ((size_t)call->step < st_map_get(&traffic->first_uses, site))
        st_need(st_map_set(&traffic->first_uses, site, (size_t)call->step));
}

void st_traffic_add(st_traffic *traffic, int64_t number, const st_log *log, const st_entry *entry)
{
    if (entry->kind == STEPTRACE_GROUP) {
        add_group(traffic, number, log, entry);
        return;
    }
    if (entry->time > traffic->until)
        return;
    st_channel *channel = find_channel(traffic, st_log_text(log, entry->module));
    st_member *member = find_member(traffic, channel);
    channel->has_graphs |= (entry->flags & STEPTRACE_UNOBSERVED) != 0;
    if (entry->kind == STEPTRACE_ISSUED)
        add_call(traffic, channel, member, log, entry);
    else if (!(entry->flags & STEPTRACE_FAILED) && entry->ordinal >= member->completed &&
             entry->ordinal < INT32_MAX)
        member->completed = entry->ordinal + 1;
}

typedef void dropped_visitor(st_traffic *traffic, int64_t number, const st_log *log, const st_entry *entry);

static void visit_dropped(st_traffic *traffic, st_trace *trace, const st_rank *rank, dropped_visitor *visit)
{
    for (size_t i = 0; i < rank->segments.count; i++) {
        st_log log = {0};
        st_dropped_read(&trace->store, rank, rank->segments.items[i], &log, &(st_error){0});
        ST_EACH_ENTRY (entry, &log)
            if (st_entry_is_traffic(entry))
                visit(traffic, rank->number, &log, entry);
        st_log_free(&log);
    }
}

static void note_dropped(st_traffic *traffic, int64_t number, const st_log *log, const st_entry *call)
{
    (void)number;
    if (call->kind != STEPTRACE_ISSUED || call->ordinal == INT32_MAX)
        return;
    st_channel *channel = find_channel(traffic, st_log_text(log, call->module));
    channel->first_compared =
        call->ordinal < channel->first_compared ? channel->first_compared : call->ordinal + 1;
}

void st_traffic_begin(st_traffic *traffic, st_trace *trace)
{
    traffic->is_running = trace->running;
    for (size_t i = 0; i < trace->ranks.count; i++)
        visit_dropped(traffic, trace, &trace->ranks.items[i], note_dropped);
}

void st_traffic_begin_rank(st_traffic *traffic, st_trace *trace, const st_rank *rank)
{
    visit_dropped(traffic, trace, rank, st_traffic_add);
}

static bool is_equal(st_tally a, st_tally b)
{
    return a.issued == b.issued && a.chain == b.chain;
}

/* The step from which two members' tallies never agree again before `horizon`, or else that. */
static int64_t find_parting(const st_member *a, const st_member *b, int64_t horizon)
{
    int64_t parted = horizon;
    st_tally own = {0};
    st_tally others = {0};
    for (size_t i = 0, j = 0;;) {
        int64_t next = i < a->tallies.count ? a->tallies.items[i].step : INT64_MAX;
        int64_t other = j < b->tallies.count ? b->tallies.items[j].step : INT64_MAX;
        int64_t step = next < other ? next : other;
        if (step >= horizon)
            return parted;
        own = next == step ? a->tallies.items[i++] : own;
        others = other == step ? b->tallies.items[j++] : others;
        parted = is_equal(own, others) ? horizon : parted < step ? parted : step;
    }
}

static void compare_member(st_channel *channel, st_member *member, int64_t steps)
{
    int64_t parted =
        find_parting(channel->members.items, member, steps < channel->horizon ? steps : channel->horizon);
    channel->parted = parted < channel->parted ? parted : channel->parted;
    if (member == channel->members.items)
        return;
    free(member->tallies.items);
    member->tallies.items = NULL;
    member->tallies.count = member->tallies.capacity = 0;
}

void st_traffic_end_rank(st_traffic *traffic, int64_t steps)
{
    for (size_t i = 0; i < traffic->touched.count; i++) {
        st_channel *channel = &traffic->channels.items[traffic->touched.items[i]];
        channel->horizon = channel->members.count == 1 ? steps : channel->horizon;
        compare_member(channel, &channel->members.items[channel->members.count - 1], steps);
    }
    traffic->touched.count = 0;
    ST_ADD(traffic->steps, steps);
}

/* A member that made no call at all takes part too. */
static void add_silent_members(st_traffic *traffic, st_channel *channel, const st_map *positions)
{
    const st_numbers *ranks = &traffic->groups.items[channel->group].ranks;
    const int32_t ends[] = {channel->from, channel->to};
    st_map present = {0};
    for (size_t i = 0; i < channel->members.count; i++)
        st_need(st_map_set(&present, channel->members.items[i].rank, 0));
    for (size_t i = 0; i < (channel->is_between_peers ? ST_COUNT(ends) : ranks->count); i++) {
        size_t own = channel->is_between_peers ? (size_t)ends[i] : i;
        size_t rank = own < ranks->count ? st_map_get(positions, (uint64_t)ranks->items[own]) : ST_NONE;
        if (rank == ST_NONE || st_map_get(&present, rank) != ST_NONE)
            continue;
        ST_ADD(channel->members, (st_member){.rank = rank});
        compare_member(channel, &channel->members.items[channel->members.count - 1],
                       traffic->steps.items[rank]);
    }
    st_map_free(&present);
}

static uint64_t receiver_key(const st_channel *channel)
{
    return channel->group << 32 | (uint32_t)channel->to;
}

static void judge_channels(st_traffic *traffic, const st_trace *trace)
{
    st_map positions = {0};
    st_map take_any = {0};
    for (size_t i = 0; i < trace->ranks.count; i++)
        st_need(st_map_set(&positions, (uint64_t)trace->ranks.items[i].number, i));
    st_channel *end = traffic->channels.items + traffic->channels.count;
    for (st_channel *channel = traffic->channels.items; channel < end; channel++)
        if (channel->is_between_peers && channel->from < 0)
            st_need(st_map_set(&take_any, receiver_key(channel), 0));
    for (st_channel *channel = traffic->channels.items; channel < end; channel++) {
        channel->is_loose =
            channel->has_hole ||
            (channel->is_between_peers &&
             (channel->from == channel->to || st_map_get(&take_any, receiver_key(channel)) != ST_NONE));
        add_silent_members(traffic, channel, &positions);
        channel->is_even = channel->is_settled = true;
        for (size_t i = 0; i < channel->members.count; i++) {
            const st_member *member = &channel->members.items[i];
            channel->is_even &= channel->is_loose || is_equal(member->total, channel->members.items->total);
            channel->is_settled &=
                channel->is_even && (member->completed >= member->total.issued ||
                                     (channel->is_between_peers && channel->from == channel->to));
        }
    }
    st_map_free(&positions);
    st_map_free(&take_any);
}

static uint64_t call_key(size_t channel, size_t rank, int32_t sequence)
{
    const uint64_t parts[] = {channel, rank, (uint64_t)sequence};
    return st_hash(parts, sizeof parts, 0);
}

/* Ranks whose steps never lined up may have parted anywhere. */
static bool is_wanted(const st_channel *channel, const st_entry *call, int64_t steps)
{
    return call->step + 1 + ST_HABIT_STEPS >= steps || (!channel->is_even && channel->parted == 0) ||
           (call->step + ST_HABIT_STEPS >= channel->parted &&
            call->step - STEPS_AFTER_PARTING <= channel->parted);
}

static bool read_calls(st_traffic *traffic, st_trace *trace, size_t rank, int64_t first, st_error *error)
{
    st_cursor cursor;
    st_cursor_open(&cursor, trace, &trace->ranks.items[rank], first > 0 ? first : 0);
    while (st_cursor_next(&cursor, error)) {
        ST_EACH_ENTRY (call, &cursor.log) {
            size_t at = call->kind == STEPTRACE_ISSUED && call->time <= traffic->until
                            ? channel_position(traffic, st_log_text(&cursor.log, call->module))
                            : ST_NONE;
            if (at == ST_NONE || !is_wanted(&traffic->channels.items[at], call, traffic->steps.items[rank]))
                continue;
            st_need(st_map_set(&traffic->call_index, call_key(at, rank, call->ordinal),
                               traffic->calls.entries.count));
            st_log_copy_entry(&traffic->calls, &cursor.log, call);
        }
    }
    st_cursor_close(&cursor);
    st_need(!traffic->calls.exhausted);
    return !cursor.failed;
}

bool st_traffic_finish(st_traffic *traffic, st_trace *trace, bool open_too, st_error *error)
{
    judge_channels(traffic, trace);
    int64_t *firsts = st_allocate(trace->ranks.count, sizeof *firsts);
    for (size_t i = 0; i < trace->ranks.count; i++)
        firsts[i] = INT64_MAX;
    for (size_t i = 0; i < traffic->channels.count; i++) {
        const st_channel *channel = &traffic->channels.items[i];
        for (size_t j = 0; j < channel->members.count && !(open_too ? channel->is_settled : channel->is_even);
             j++) {
            int64_t *first = &firsts[channel->members.items[j].rank];
            *first = channel->parted - ST_HABIT_STEPS < *first ? channel->parted - ST_HABIT_STEPS : *first;
        }
    }
    bool read = true;
    for (size_t i = 0; i < trace->ranks.count; i++) {
        size_t before = traffic->calls.entries.count;
        read = read && (firsts[i] == INT64_MAX || read_calls(traffic, trace, i, firsts[i], error));
        ST_ADD(traffic->spans, ((st_span){before, traffic->calls.entries.count}));
    }
    free(firsts);
    return read;
}

const st_entry *st_traffic_call(const st_traffic *traffic, const st_channel *channel, size_t rank,
                                int32_t sequence)
{
    size_t at = st_map_get(&traffic->call_index,
                           call_key((size_t)(channel - traffic->channels.items), rank, sequence));
    return at == ST_NONE ? NULL : &traffic->calls.entries.items[at];
}

const st_channel *st_traffic_channel_of(const st_traffic *traffic, const st_entry *call)
{
    return &traffic->channels.items[channel_position(traffic, st_log_text(&traffic->calls, call->module))];
}

int64_t st_traffic_first_use(const st_traffic *traffic, const st_entry *call)
{
    return (int64_t)st_map_get(&traffic->first_uses, st_call_site(&traffic->calls, call));
}

void st_traffic_free(st_traffic *traffic)
{
    for (size_t i = 0; i < traffic->groups.count; i++) {
        free(traffic->groups.items[i].name);
        free(traffic->groups.items[i].ranks.items);
    }
    for (size_t i = 0; i < traffic->channels.count; i++) {
        st_channel *channel = &traffic->channels.items[i];
        for (size_t j = 0; j < channel->members.count; j++)
            free(channel->members.items[j].tallies.items);
        free(channel->members.items);
        free(channel->name);
    }
    free(traffic->groups.items);
    free(traffic->channels.items);
    free(traffic->touched.items);
    free(traffic->steps.items);
    free(traffic->spans.items);
    st_map_free(&traffic->group_index);
    st_map_free(&traffic->channel_index);
    st_map_free(&traffic->first_uses);
    st_map_free(&traffic->call_index);
    st_log_free(&traffic->calls);
}
