/* A thread's calls of NCCL, as events and in the log of collectives. A group reaches its streams only at the
 * outermost ncclGroupEnd, so all its calls are one event, and a call outside a group is a group of one. */
#include "base/array.h"
#include "capture/library/flights.h"
#include "device/device.h"
#include "probe/nccl_hooks.h"

typedef struct {
    const void *data;
    size_t count;
    const char *dtype;
} buffer;

static _Thread_local struct {
    int depth;
    ST_ARRAY(st_nccl_issued) issued;
    bool is_held;

    struct steptrace_entry *entry;
    CUstream stream; /* the event's: buffers on other streams cannot be digested in order */
    ST_ARRAY(buffer) received;
    bool observed;
} group;

static const char *dtype_of(ncclDataType_t type)
{
    static const char *const dtypes[] = {"int8",    "uint8",    "int32",         "uint32",
                                         "int64",   "uint64",   "float16",       "float32",
                                         "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"};
    return (size_t)type < ST_COUNT(dtypes) ? dtypes[type] : NULL;
}

static buffer buffer_of(const st_nccl_call *call, const void *data, unsigned extent, st_member member)
{
    bool is_used = extent != ST_NOTHING && (!(extent & ST_AT_ROOT) || member.own == call->peer);
    size_t parts = extent & ST_PER_RANK ? (size_t)member.size : 1;
    return (buffer){data, is_used ? call->count * parts : 0, dtype_of(call->type)};
}

static void add_buffer(const char *label, size_t index, uint32_t role, buffer each)
{
    if (!each.data || !each.count)
        return;
    char name[32];
    snprintf(name, sizeof name, index ? "%s %zu" : "%s", label, index);
    group.observed &=
        each.dtype &&
        steptrace_private_operand(group.entry, name, role, each.dtype,
                                  &(st_tensor){(void *)each.data, st_number_size(st_number_of(each.dtype)), 1,
                                               (int64_t[]){(int64_t)each.count, 1}});
}

static void add_to_event(const st_nccl_call *call, st_member member)
{
    if (!group.entry) {
        group.entry = steptrace_private_begin(STEPTRACE_LIBRARY, call->symbol, call->stream);
        group.stream = call->stream;
        group.observed = true;
        group.received.count = 0;
    }
    bool is_in_order = call->stream == group.stream;
    buffer sent = buffer_of(call, is_in_order ? call->from : NULL, call->sent, member);
    buffer received = buffer_of(call, is_in_order ? call->to : NULL, call->received, member);
    char detail[96];
    snprintf(detail, sizeof detail, "{\"calls\": %zu, \"sent\": %zu, \"received\": %zu}",
             group.received.count + 1, sent.count, received.count);
    steptrace_private_describe(group.entry, detail);
    add_buffer("sent", group.received.count, STEPTRACE_READ, sent);
    group.observed &= ST_PUSH(group.received, received) && is_in_order;
}

static const struct steptrace_entry *event_on(CUstream stream)
{
    return stream == group.stream ? group.entry : NULL;
}

static int64_t issue(const st_nccl_call *call, st_member member)
{
    static const char *const reductions[] = {"sum", "product", "max", "min", "avg"};
    struct steptrace_collective collective = {
        .size = sizeof collective,
        .direction = call->received == ST_NOTHING ? STEPTRACE_TO_PEER
                     : call->sent == ST_NOTHING   ? STEPTRACE_FROM_PEER
                                                  : STEPTRACE_WITH_ALL,
        .group = member.group,
        .peer = call->peer,
        .count = (int64_t)call->count,
        .dtype = dtype_of(call->type),
        .flags = group.depth > 0 ? STEPTRACE_BATCHED : 0,
    };
    if (call->reduction >= 0)
        collective.reduction =
            (size_t)call->reduction < ST_COUNT(reductions) ? reductions[call->reduction] : "premul_sum";
    /* NCCL drops an empty collective, so members need not agree on those. */
    if (member.group < 0 || (call->count == 0 && collective.direction == STEPTRACE_WITH_ALL))
        return -1;
    return steptrace_private_issue(call->operation, &collective, event_on(call->stream));
}

void st_nccl_add(const st_nccl_call *call)
{
    bool is_logged = !st_nccl_is_pytorch(call->caller);
    uint32_t wishes = st_wishes_for(call->stream);
    bool is_followed = is_logged || steptrace_private_mode() == STEPTRACE_REPLAY; /* see flights.h */
    if (!(is_followed || wishes & ST_PROBE_EVENTS) || st_device_is_capturing(call->stream))
        return;
    st_member member = st_nccl_member(call->communicator, is_logged);
    if (wishes & ST_PROBE_EVENTS)
        add_to_event(call, member);
    if (is_followed && ST_RESERVE(group.issued, 1))
        group.issued.items[group.issued.count++] =
            (st_nccl_issued){call->communicator, call->stream, is_logged ? issue(call, member) : -1};
}

void st_nccl_open_group(void)
{
    group.depth++;
}

bool st_nccl_close_group(void)
{
    bool is_open = group.depth > 0;
    group.depth -= is_open;
    return is_open;
}

void st_nccl_enter(void)
{
    if (group.depth > 0)
        return;
    steptrace_start(group.entry);
    group.is_held = group.issued.count > 0;
    if (group.is_held)
        steptrace_private_hold(group.issued.items[0].stream);
}

/* A communicator that does not block has not reached the stream yet, so nothing can be digested. */
static void finish_event(ncclResult_t result)
{
    for (size_t i = 0; result == ncclSuccess && i < group.received.count; i++)
        add_buffer("received", i, STEPTRACE_WRITE, group.received.items[i]);
    for (size_t i = 0; result == ncclSuccess && i < group.issued.count; i++)
        if (event_on(group.issued.items[i].stream))
            steptrace_complete(group.issued.items[i].ticket, group.entry, NULL);
    if (st_nccl_failed(result))
        steptrace_commit(group.entry, STEPTRACE_FAILED, st_nccl_meaning(result));
    else
        steptrace_commit(group.entry, result == ncclSuccess && group.observed ? 0 : STEPTRACE_UNOBSERVED,
                         NULL);
}

static void clear(void)
{
    group.entry = NULL;
    group.issued.count = 0;
    group.is_held = false;
}

/* One call that fails makes the whole group fail. */
ncclResult_t st_nccl_leave(ncclResult_t result)
{
    if (group.depth > 0 && !st_nccl_failed(result))
        return result;
    st_nccl_follow(group.issued.items, group.issued.count, result);
    if (group.is_held) {
        steptrace_private_release();
        steptrace_private_await();
    }
    if (group.entry)
        finish_event(result);
    clear();
    return result;
}

void st_nccl_discard_group(void)
{
    if (group.depth > 0)
        return;
    for (size_t i = 0; i < group.issued.count; i++)
        steptrace_complete(group.issued.items[i].ticket, NULL, NULL);
    steptrace_commit(group.entry, 0, NULL);
    clear();
}
