#include "bisect/usage.h"

#include "store/baseline.h"
#include "store/costs.h"

#include <fts.h>
#include <stdlib.h>
#include <sys/stat.h>

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void measure_files(st_usage *usage, st_trace *trace)
{
    FTS *walk = fts_open((char *[]){trace->store.root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *file; walk && (file = fts_read(walk));) {
        uint64_t size = file->fts_info == FTS_F ? (uint64_t)file->fts_statp->st_size : 0;
        usage->total_bytes += size;
        if (strncmp(file->fts_name, "snapshot-", strlen("snapshot-")) == 0)
            usage->snapshot_bytes += size;
        else if (st_parse_segment(file->fts_name, &(st_segment){0}))
            usage->record_bytes += size;
    }
    if (walk)
        fts_close(walk);
}

static void add_costs(st_usage *usage, st_costs own)
{
    st_costs old = usage->costs;
    bool is_longest = own.snapshots + own.records + own.waiting >= old.snapshots + old.records + old.waiting;
    usage->costs = is_longest ? own : old;
    usage->costs.memory = larger(own.memory, old.memory);
    usage->costs.streamed = larger(own.streamed, old.streamed);
    usage->costs.refused = larger(own.refused, old.refused);
    usage->has_costs = true;
}

typedef struct {
    int64_t first, end;
} hole;

typedef ST_ARRAY(hole) holes;

static void find_holes(st_usage *usage, const st_rank *rank, holes *found)
{
    int64_t counts[ST_KEPT_NOTHING + 1] = {0};
    const st_segment *all = rank->segments.items;
    for (size_t i = 0; i + 1 < rank->segments.count; i++) {
        counts[all[i].kept] += all[i + 1].first_step - all[i].first_step;
        if (all[i].kept != ST_KEPT_ALL)
            ST_ADD(*found, ((hole){all[i].first_step, larger(all[i + 1].first_step, all[i].first_step + 1)}));
    }
    usage->digests_only = larger(usage->digests_only, counts[ST_KEPT_DIGESTS]);
    usage->dropped = larger(usage->dropped, counts[ST_KEPT_NOTHING]);
}

static void find_shared(st_usage *usage, const st_trace *trace)
{
    const st_rank *ranks = trace->ranks.items;
    for (size_t i = 0; trace->ranks.count && i < ranks->snapshots.count; i++) {
        size_t have = 1;
        while (have < trace->ranks.count && st_rank_has_snapshot(&ranks[have], ranks->snapshots.items[i]))
            have++;
        if (have == trace->ranks.count)
            ST_ADD(usage->shared, ranks->snapshots.items[i]);
    }
}

/* Adds the steps that a replay reaches from `start`, up to `end` or the first hole. */
static void add_stretch(st_usage *usage, int64_t start, int64_t end, const holes *found)
{
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i].end > start && found->items[i].first < end)
            end = found->items[i].first;
    if (end <= start)
        return;
    size_t count = usage->replayable.count;
    if (count == 0 || usage->replayable.items[count - 1].last != start - 1)
        ST_ADD(usage->replayable, (st_stretch){.first = start});
    st_stretch *stretch = &usage->replayable.items[usage->replayable.count - 1];
    stretch->last = end - 1;
    stretch->last_rolled = end - 1 - start;
    stretch->most_rolled = larger(stretch->most_rolled, stretch->last_rolled);
}

/* A replay can also start at step 0 without a snapshot. */
static void find_stretches(st_usage *usage, int64_t end, const holes *found)
{
    int64_t start = 0;
    for (size_t i = 0; i < usage->shared.count && usage->shared.items[i] < end; i++) {
        add_stretch(usage, start, usage->shared.items[i], found);
        start = usage->shared.items[i];
    }
    add_stretch(usage, start, end, found);
}

static bool is_first_of_node(const st_trace *trace, size_t rank)
{
    for (size_t i = 0; i < rank; i++)
        if (trace->ranks.items[i].node == trace->ranks.items[rank].node)
            return false;
    return true;
}

st_usage st_usage_of(st_trace *trace, const st_outcome *outcome)
{
    st_usage usage = {0};
    holes found = {0};
    measure_files(&usage, trace);
    for (size_t i = 0; i < trace->ranks.count; i++) {
        st_costs costs;
        find_holes(&usage, &trace->ranks.items[i], &found);
        if (!st_costs_read(&trace->store, &trace->ranks.items[i], &costs))
            continue;
        add_costs(&usage, costs);
        usage.disk_budget += is_first_of_node(trace, i) ? (uint64_t)costs.disk_budget : 0;
        if (costs.end_without_inputs)
            ST_ADD(found, ((hole){costs.first_without_inputs, costs.end_without_inputs}));
    }
    find_shared(&usage, trace);
    bool ends_in_step = outcome->symptom.kind && outcome->symptom.step == outcome->steps && outcome->first &&
                        !outcome->first->gap;
    if (st_trace_has_data(trace, &(st_error){0}) && !trace->missing.count)
        find_stretches(&usage, outcome->steps + ends_in_step, &found);
    free(found.items);
    return usage;
}

void st_usage_free(st_usage *usage)
{
    free(usage->replayable.items);
    free(usage->shared.items);
}

double st_usage_part(const st_usage *usage, int64_t time)
{
    return usage->costs.elapsed ? (double)time / (double)larger(usage->costs.elapsed, time) : 0;
}
