#include "replay/payloads.h"

#include "capture/protocol.h"
#include "replay/alone.h"
#include "store/gathered.h"

#include <math.h>
#include <stdlib.h>

/* A rank that was killed may have left half a payload. */
static void list_kept(st_log *kept, st_mapping file)
{
    st_payload header;
    for (size_t at = 0; file.size - at >= sizeof header; at += header.size) {
        memcpy(&header, file.bytes + at, sizeof header);
        at += sizeof header;
        if (header.size > file.size - at)
            break;
        st_log_add_blob(kept, (st_blob){.digest = header.digest, .size = header.size, .offset = at});
    }
    st_need(!kept->exhausted);
}

/* The first entry says how the replay ran, since the rank must run in the same way to make the same calls. */
static int64_t describe(st_log *log, const st_replay *replay, const st_log *replayed)
{
    st_log_add_entry(log, (st_entry){.kind = STEPTRACE_SETTINGS, .time = st_wall_time()});
    st_log_add_number(log, STEPTRACE_SETTING, "start", replay->start);
    st_log_add_number(log, STEPTRACE_SETTING, "restores_first", replay->restores_first);
    st_log_add_number(log, STEPTRACE_SETTING, "restores_last", replay->restores_last);
    st_log_add_number(log, STEPTRACE_SETTING, "jumped", replay->jumped);
    st_log_add_number(log, STEPTRACE_SETTING, "is_exact", replay->fidelity == ST_EXACT);
    double spread = fmin(fmax(replay->spread, replay->comparison.distance), 1);
    st_log_add_number(log, STEPTRACE_SETTING, "spread", (int64_t)(spread * ST_SPREAD_SCALE));
    int64_t calls = 0;
    ST_EACH_ENTRY (entry, replayed) {
        if (entry->kind != STEPTRACE_EXCHANGE)
            continue;
        st_log_copy_entry(log, replayed, entry);
        calls += !(entry->flags & STEPTRACE_ARRIVAL);
    }
    st_need(!log->exhausted);
    return calls;
}

static bool is_asked_for(const st_request *request, int64_t rank)
{
    return !request->has_rank || request->rank == rank;
}

static bool is_wanted(const st_trace *trace, const st_request *request, int64_t rank)
{
    st_path name;
    st_gathered_name(name, trace, request->last, rank);
    return is_asked_for(request, rank) && !st_store_has(&trace->store, name);
}

static bool store(st_gathering *result, st_trace *trace, const st_request *request, st_error *error)
{
    size_t count = result->replay.ranks.count;
    st_receipt *receipts = st_allocate(count, sizeof *receipts);
    for (size_t i = 0; i < count; i++) {
        const st_rank_replay *own = &result->replay.ranks.items[i];
        receipts[i] = (st_receipt){.rank = own->number, .bytes = result->replay.payloads.items[i].bytes};
        list_kept(&receipts[i].kept, result->replay.payloads.items[i]);
        if (is_wanted(trace, request, own->number))
            result->collectives += describe(&receipts[i].log, &result->replay, &own->log);
    }
    bool stored = st_gathered_write(trace, request->last, receipts, count, &result->bytes, error);
    for (size_t i = 0; i < count; i++) {
        st_log_free(&receipts[i].log);
        st_log_free(&receipts[i].kept);
    }
    free(receipts);
    return stored;
}

static bool replay_and_store(st_gathering *result, st_trace *trace, const st_request *request,
                             st_error *error)
{
    st_request gathering = *request;
    gathering.gathers = true;
    gathering.alone = false;
    bool done = st_gathered_begin(trace, request->last, error) &&
                st_replay_run(&result->replay, trace, &gathering, error) &&
                (result->replay.fidelity == ST_DIVERGED || store(result, trace, request, error));
    st_gathered_end(trace, request->last);
    return done;
}

bool st_gather_payloads(st_gathering *result, st_trace *trace, const st_request *request, st_error *error)
{
    *result = (st_gathering){0};
    if (request->has_rank && !st_check_rank(trace, request->rank, error))
        return false;
    if (trace->world_size == 1)
        return st_fail(error, "%s has one rank, so there is nothing to gather. Next: steptrace replay",
                       trace->store.shown);
    bool has_work = trace->ranks.count == 0 || (trace->missing.count && !request->has_rank);
    for (size_t i = 0; i < trace->ranks.count; i++)
        has_work |= is_wanted(trace, request, trace->ranks.items[i].number);
    if (has_work && !replay_and_store(result, trace, request, error))
        return false;
    for (size_t i = 0; i < trace->ranks.count && result->replay.fidelity != ST_DIVERGED; i++)
        if (is_asked_for(request, trace->ranks.items[i].number))
            ST_ADD(result->ranks, trace->ranks.items[i].number);
    return true;
}

void st_gathering_free(st_gathering *result)
{
    st_replay_free(&result->replay);
    free(result->ranks.items);
}
