#include "bisect/unwritten.h"

#include "base/value.h"
#include "bisect/history.h"
#include "store/cursor.h"

static uint64_t size_of(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    return st_tensor_size(&tensor);
}

const st_entry *st_unfilled_allocation(const st_flow *flow, const st_value *value)
{
    uint64_t written = 0;
    ST_EACH_WRITE (write, flow, value) {
        if (st_flow_owner(flow, write)->flags & STEPTRACE_UNWRITTEN)
            return written < size_of(flow->log, value) ? st_flow_owner(flow, write) : NULL;
        written += size_of(flow->log, write);
    }
    return NULL;
}

const char *st_find_unwritten_buffers(const st_replay *replay, st_map *buffers)
{
    const char *name = NULL;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        const st_log *log = &replay->ranks.items[i].log;
        const st_entry *start = st_find_entry(log, 0, STEPTRACE_SNAPSHOT);
        if (!start)
            continue;
        st_flow flow;
        st_flow_init(&flow, log);
        ST_EACH_VALUE (value, log, start) {
            if (value->role == STEPTRACE_BUFFER && st_unfilled_allocation(&flow, value)) {
                st_need(st_map_set(buffers, st_value_key(log, value), 0));
                name = st_log_text(log, value->name);
            }
        }
        st_flow_free(&flow);
    }
    return name;
}
