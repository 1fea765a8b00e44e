#include "replay/alone.h"

#include "base/steps.h"
#include "base/text.h"
#include "base/value.h"
#include "replay/one_gpu.h"
#include "store/cursor.h"
#include "store/gathered.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

bool st_check_rank(const st_trace *trace, int64_t rank, st_error *error)
{
    if (trace->ranks.count == 0 || st_trace_rank(trace, rank))
        return true;
    if (st_numbers_contain(&trace->missing, rank))
        return st_fail(error,
                       "%s lacks the files of rank %" PRId64 ". Next: copy that rank's directory into it",
                       trace->store.shown, rank);
    if (trace->world_size == 1)
        return st_fail(error,
                       "%s has no rank %" PRId64 ": its only rank is %" PRId64 ". Next: leave out --rank",
                       trace->store.shown, rank, trace->ranks.items[0].number);
    return st_fail(error,
                   "%s has no rank %" PRId64 ": its ranks are 0 to %" PRId64 ". Next: choose one of those",
                   trace->store.shown, rank, trace->world_size - 1);
}

char *st_command_for_step(const char *subcommand, const st_trace *trace, int64_t step, int64_t rank)
{
    char attempt[48] = "";
    if (trace->attempts > 1)
        snprintf(attempt, sizeof attempt, " --attempt %" PRId64, trace->attempt);
    char which[48] = "";
    if (rank >= 0)
        snprintf(which, sizeof which, " --rank %" PRId64, rank);
    return st_format("steptrace %s %s --step %" PRId64 "%s%s", subcommand,
                     st_quote_path(trace->store.shown).text, step, which, attempt);
}

bool st_refuse_ungathered(const st_trace *trace, const st_request *request, const char *reason,
                          st_error *error)
{
    char *command = st_command_for_step("gather", trace, request->last, -1);
    st_error_set(error,
                 "what rank %" PRId64 " received in step %" PRId64
                 " was never gathered, and %.1000s. Next%s: %s",
                 request->rank, request->last, reason,
                 trace->missing.count ? ", where the trace has all ranks" : "", command);
    free(command);
    return false;
}

/* A result that has a digest and no bytes is to be rebuilt, from the ranks that its `detail` lists. */
static bool is_rebuilt_from(const st_log *gathered, int64_t step, int64_t rank)
{
    const st_entry *last = NULL;
    ST_EACH_ENTRY (entry, gathered) {
        if (entry->kind != STEPTRACE_EXCHANGE || !entry->detail || (step >= 0 && entry->step != step) ||
            (last && last->detail == entry->detail))
            continue;
        last = entry;
        if (st_steps_contain(st_log_text(gathered, entry->detail), rank))
            return true;
    }
    return false;
}

static bool check_peers(const st_trace *trace, const st_log *gathered, int64_t step, st_error *error)
{
    int64_t steps[] = {st_trace_figure(gathered, "start", 0), step};
    for (size_t i = 0; i < ST_COUNT(steps); i++) {
        for (int64_t number = 0; number < trace->world_size; number++) {
            const st_rank *peer = st_trace_rank(trace, number);
            if ((!peer || !st_rank_has_snapshot(peer, steps[i])) &&
                is_rebuilt_from(gathered, steps[i], number))
                return st_fail(
                    error,
                    "the parameters of step %" PRId64 " are rebuilt from the other ranks' snapshots, "
                    "and %s lacks that of rank %" PRId64 ". Next: copy every rank's directory into it",
                    steps[i], trace->store.shown, number);
        }
    }
    return true;
}

bool st_can_run_alone(st_trace *trace, int64_t step, int64_t rank, st_error *error)
{
    if (!st_check_rank(trace, rank, error))
        return false;
    if (trace->world_size <= 1)
        return true;
    st_log gathered = {0};
    st_request request = {.last = step, .rank = rank};
    bool can = st_gathered_read(trace, step, rank, &gathered, error) &&
               (gathered.entries.count
                    ? check_peers(trace, &gathered, step, error)
                    : st_refuse_ungathered(trace, &request, "the whole step cannot run without it", error));
    st_log_free(&gathered);
    return can;
}

bool st_alone_choose_start(st_plan *plan, st_trace *trace, const st_request *request, st_log *gathered,
                           st_error *error)
{
    int64_t step = request->last;
    if (!st_check_rank(trace, request->rank, error) ||
        !st_gathered_read(trace, step, request->rank, gathered, error))
        return false;
    plan->is_alone = true;
    plan->is_gathered = gathered->entries.count > 0;
    if (!plan->is_gathered) {
        plan->restores_first = st_rank_has_snapshot(st_trace_rank(trace, request->rank), step);
        plan->start = plan->restores_first || step == 0 ? step : step - 1;
        return true;
    }
    plan->start = st_trace_figure(gathered, "start", 0);
    plan->restores_first = st_trace_figure(gathered, "restores_first", 0);
    plan->restores_last = st_trace_figure(gathered, "restores_last", 0) && !request->undo;
    plan->gathering.jumped = st_trace_figure(gathered, "jumped", 0);
    plan->gathering.varies = !st_trace_figure(gathered, "is_exact", 0);
    plan->gathering.spread = (double)st_trace_figure(gathered, "spread", 0) / ST_SPREAD_SCALE;
    if (request->first < plan->start)
        return st_fail(error,
                       "what was gathered for step %" PRId64 " begins at step %" PRId64
                       ". Next: give --from %" PRId64 " or later",
                       step, plan->start, plan->start);
    return check_peers(trace, gathered, step, error);
}

/* A log is searched by step, so what follows the points takes their last. Its own goes into `ordinal`. */
static void append(st_log *points, const st_log *from, st_entry entry)
{
    entry.ordinal = (int32_t)entry.step;
    entry.step = points->entries.items[points->entries.count - 1].step;
    st_log_copy_entry(points, from, &entry);
    if (entry.error) /* the job can read only values */
        st_log_add_text(points, STEPTRACE_NOTE, "error", st_log_text(from, entry.error));
}

static bool is_shard(const st_log *log, const st_value *value)
{
    return value->role == STEPTRACE_WEIGHT && !(value->flags & STEPTRACE_REPLICATED) &&
           fnmatch("*.master", st_log_text(log, value->name), 0) != 0;
}

/* Returns whether there are any. The bytes stay in their files, and the job checks those that it reads. */
static bool add_shards(st_log *points, const st_log *from, const st_entry *snapshot, int64_t rank,
                       bool with_buffers)
{
    char key[64];
    snprintf(key, sizeof key, "%" PRId64 " %" PRId64, snapshot->step, rank);
    st_log own = {0};
    st_log_copy_entry(&own, from, snapshot);
    st_string module = st_log_intern(&own, key);
    st_need(!own.exhausted);
    st_entry entry = {.kind = STEPTRACE_SHARDS, .step = snapshot->step, .module = module};
    bool has_shards = false;
    for (size_t i = 0; i < own.values.count; i++) {
        st_value value = own.values.items[i];
        has_shards |= is_shard(&own, &value);
        if (is_shard(&own, &value) || (with_buffers && value.role == STEPTRACE_BUFFER))
            own.values.items[entry.value_count++] = value;
    }
    append(points, &own, entry);
    st_log_free(&own);
    return has_shards;
}

static bool add_own_shards(st_rank_plan *own, int64_t step)
{
    const st_entry *snapshot = st_find_entry(&own->points, step, STEPTRACE_SNAPSHOT);
    return snapshot && add_shards(&own->points, &own->points, snapshot, own->number, true);
}

/* Without a gathering, sharded weights may need any rank, and DDP's buffers are those of rank 0. */
static bool add_peers(st_plan *plan, st_trace *trace, const st_log *gathered, int64_t step, st_error *error)
{
    st_rank_plan *own = plan->ranks.items;
    bool is_sharded = add_own_shards(own, step);
    bool read = true;
    for (const st_rank *peer = trace->ranks.items; read && peer < trace->ranks.items + trace->ranks.count;
         peer++) {
        bool is_needed = plan->is_gathered ? is_rebuilt_from(gathered, step, peer->number)
                                           : is_sharded || peer->number == 0;
        if (!is_needed || peer->number == own->number || !st_rank_has_snapshot(peer, step))
            continue;
        st_log snapshot = {0};
        read = st_snapshot_read(&trace->store, peer, step, &snapshot, error);
        if (read)
            add_shards(&own->points, &snapshot, snapshot.entries.items, peer->number, peer->number == 0);
        st_log_free(&snapshot);
    }
    return read;
}

/* `keeper` is the only rank whose payloads are wanted, or -1. */
static bool add_instructions(st_rank_plan *own, const st_plan *plan, const char *mode, int64_t keeper,
                             st_error *error)
{
    st_log *log = &own->points;
    if (!st_value_find(log, log->entries.items, STEPTRACE_RNG, "torch"))
        return st_fail(error,
                       "only a rank of a PyTorch job can run without its peers. Next: steptrace replay, "
                       "without --rank");
    char *text = st_format("{\"mode\": \"%s\", \"rank\": %" PRId64 ", \"keeper\": %" PRId64
                           ", \"start\": %" PRId64 ", \"restores\": %d}",
                           mode, own->number, keeper, plan->start, plan->restores_first);
    append(log, log, (st_entry){.kind = STEPTRACE_ALONE});
    st_log_add_text(log, STEPTRACE_SETTING, "instructions", text);
    free(text);
    st_need(!log->exhausted);
    return true;
}

bool st_alone_complete(st_plan *plan, st_trace *trace, const st_request *request, const st_log *gathered,
                       st_error *error)
{
    st_rank_plan *own = plan->ranks.items;
    if (!plan->is_gathered && !plan->restores_first)
        return st_refuse_ungathered(trace, request, "there is no snapshot of that very step", error);
    if (!plan->is_gathered && request->first < request->last)
        return st_refuse_ungathered(trace, request, "--from needs the updates in between", error);
    if (!st_blobs_check(gathered, error))
        return false;
    st_fit_to_gpus(own);
    ST_EACH_ENTRY (entry, gathered)
        if (entry->kind == STEPTRACE_EXCHANGE)
            append(&own->points, gathered, *entry);
    return add_peers(plan, trace, gathered, plan->start, error) &&
           (!plan->restores_last || add_peers(plan, trace, gathered, request->last, error)) &&
           add_instructions(own, plan, plan->is_gathered ? "gathered" : "ungathered", -1, error);
}

bool st_gathering_complete(st_rank_plan *own, const st_plan *plan, const st_request *request, st_error *error)
{
    add_own_shards(own, plan->start);
    if (plan->restores_last)
        add_own_shards(own, request->last);
    return add_instructions(own, plan, "gathering", request->has_rank ? request->rank : -1, error);
}
