#include "replay/exchanges.h"

#include <stdlib.h>

static uint64_t event_key(size_t rank, int64_t step, int32_t ordinal)
{
    const uint64_t parts[] = {rank, (uint64_t)step, (uint64_t)ordinal};
    return st_hash(parts, sizeof parts, 0);
}

static uint64_t call_key(const st_log *log, const st_entry *call)
{
    const char *channel = st_log_text(log, call->module);
    return st_hash_text(channel, (uint64_t)call->ordinal);
}

static void add_receipt(st_exchanges *exchanges, uint64_t event, uint64_t call)
{
    st_receipt receipt = {call, st_map_get(&exchanges->by_event, event)};
    st_need(st_map_set(&exchanges->by_event, event, exchanges->receipts.count));
    ST_ADD(exchanges->receipts, receipt);
}

/* An event that waits for its own call, as a fused operator does, also receives. */
static void add_rank(st_exchanges *exchanges, size_t rank, const st_log *log)
{
    st_map events = {0};
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_work(entry))
            st_need(
                st_map_set(&events, event_key(rank, entry->step, entry->ordinal), st_log_index(log, entry)));
    ST_EACH_ENTRY (call, log) {
        uint64_t event = event_key(rank, call->step, call->parent);
        size_t at = st_entry_is_traffic(call) && call->parent >= 0 ? st_map_get(&events, event) : ST_NONE;
        if (at == ST_NONE)
            continue;
        uint64_t key = call_key(log, call);
        add_receipt(exchanges, event, key);
        if (call->kind != STEPTRACE_ISSUED)
            continue;
        st_sending sending = {rank, &log->entries.items[at], st_map_get(&exchanges->by_call, key)};
        st_need(st_map_set(&exchanges->by_call, key, exchanges->sendings.count));
        ST_ADD(exchanges->sendings, sending);
    }
    st_map_free(&events);
}

void st_exchanges_init(st_exchanges *exchanges, const st_replay *replay)
{
    *exchanges = (st_exchanges){0};
    for (size_t i = 0; i < replay->ranks.count; i++)
        add_rank(exchanges, i, &replay->ranks.items[i].log);
}

void st_exchanges_init_alone(st_exchanges *exchanges, const st_log *log)
{
    *exchanges = (st_exchanges){0};
    add_rank(exchanges, 0, log);
}

void st_exchanges_free(st_exchanges *exchanges)
{
    free(exchanges->sendings.items);
    free(exchanges->receipts.items);
    st_map_free(&exchanges->by_call);
    st_map_free(&exchanges->by_event);
    *exchanges = (st_exchanges){0};
}

st_sendings st_exchanges_senders(const st_exchanges *exchanges, size_t rank, const st_entry *event)
{
    st_sendings found = {0};
    size_t at = st_entry_is_work(event)
                    ? st_map_get(&exchanges->by_event, event_key(rank, event->step, event->ordinal))
                    : ST_NONE;
    for (; at != ST_NONE; at = exchanges->receipts.items[at].next)
        for (size_t sent = st_map_get(&exchanges->by_call, exchanges->receipts.items[at].call);
             sent != ST_NONE; sent = exchanges->sendings.items[sent].next)
            if (exchanges->sendings.items[sent].event != event)
                ST_ADD(found, exchanges->sendings.items[sent]);
    return found;
}
