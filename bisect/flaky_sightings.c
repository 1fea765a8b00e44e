#include "bisect/flaky_sightings.h"

#include "base/value.h"
#include "bisect/flow.h"

#include <math.h>
#include <stdlib.h>

static uint64_t hash_text(const st_log *log, st_string string, uint64_t seed)
{
    return st_hash_text(st_log_text(log, string), seed + 1);
}

/* `counts` holds how often each signature has occurred in this log. */
static size_t identify(st_sightings *sightings, st_map *counts, st_known_event event, const st_log *log,
                       const st_entry *entry)
{
    int64_t numbers[] = {event.rank, entry->kind, entry->phase, entry->line};
    uint64_t signature = st_hash(numbers, sizeof numbers, 0);
    signature =
        hash_text(log, entry->name, hash_text(log, entry->module, hash_text(log, entry->file, signature)));
    size_t before = st_map_get(counts, signature);
    size_t count = before == ST_NONE ? 0 : before + 1;
    st_need(st_map_set(counts, signature, count));
    uint64_t key = st_hash(&count, sizeof count, signature);
    size_t known = st_map_get(&sightings->index, key);
    if (known != ST_NONE)
        return known;
    char *description = st_describe_event(log, entry);
    event.description = st_log_intern(&sightings->names, description);
    event.is_arrival = entry->flags & STEPTRACE_ARRIVAL;
    free(description);
    st_need(st_map_set(&sightings->index, key, sightings->events.count));
    ST_ADD(sightings->events, event);
    return sightings->events.count - 1;
}

/* Fresh memory holds anything, and others may be writing an anonymous allocation. */
static bool is_telling(const st_flow *flow, const st_entry *entry, const st_value *value)
{
    return !(entry->flags & STEPTRACE_UNWRITTEN) && !st_value_is_anonymous(flow->log, value) &&
           (value->role == STEPTRACE_WRITE || !st_flow_is_leftover(flow, value));
}

static st_sighting sight(const st_flow *flow, const st_entry *entry)
{
    const st_log *log = flow->log;
    st_sighting seen = {.time = entry->time,
                        .reads = (uint32_t)hash_text(log, entry->detail, 0),
                        .entry = (uint32_t)st_log_index(log, entry),
                        .state = ST_FINITE};
    ST_EACH_VALUE (value, log, entry) {
        if (!is_telling(flow, entry, value))
            continue;
        uint32_t *hash = value->role == STEPTRACE_WRITE ? &seen.writes : &seen.reads;
        *hash = (uint32_t)st_hash(&value->summary.digest, sizeof value->summary.digest, *hash);
        if (value->role != STEPTRACE_WRITE || value->flags & STEPTRACE_GENERATOR)
            continue;
        bool has_sign = value->flags & STEPTRACE_SAMPLED && isfinite(value->sample);
        seen.size += (float)(has_sign ? value->sample : value->summary.norm);
        seen.state = st_non_finite(&value->summary) ? ST_NOT_FINITE : seen.state;
    }
    if (entry->flags & (STEPTRACE_FAILED | STEPTRACE_FAULTED | STEPTRACE_UNFINISHED))
        seen.state = ST_BROKE_OFF;
    return seen;
}

static void add_rank(st_sightings *sightings, st_repeat *repeat, st_known_event of_rank, const st_log *log,
                     int64_t step)
{
    st_flow flow;
    st_flow_init(&flow, log);
    st_map counts = {0};
    uint32_t follows = 0;
    ST_EACH_ENTRY (entry, log) {
        if (entry->step != step || !st_entry_is_work(entry) || entry->flags & STEPTRACE_WARM_UP)
            continue;
        size_t known = identify(sightings, &counts, of_rank, log, entry);
        while (repeat->seen.count <= known)
            ST_ADD(repeat->seen, (st_sighting){0});
        repeat->seen.items[known] = sight(&flow, entry);
        repeat->seen.items[known].follows = follows;
        follows = (uint32_t)known + 1;
    }
    st_map_free(&counts);
    st_flow_free(&flow);
}

void st_sightings_add(st_sightings *sightings, const st_replay *replay, int64_t step)
{
    st_repeat repeat = {0};
    sightings->ranks = replay->ranks.count;
    for (size_t i = 0; i < replay->ranks.count; i++)
        add_rank(sightings, &repeat, (st_known_event){.position = i, .rank = replay->ranks.items[i].number},
                 &replay->ranks.items[i].log, step);
    ST_ADD(sightings->repeats, repeat);
}

void st_sightings_free(st_sightings *sightings)
{
    for (size_t i = 0; i < sightings->repeats.count; i++)
        free(sightings->repeats.items[i].seen.items);
    free(sightings->repeats.items);
    free(sightings->events.items);
    st_map_free(&sightings->index);
    st_log_free(&sightings->names);
}
