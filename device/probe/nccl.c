/* The wrappers of NCCL. A group reaches its stream only at the outermost ncclGroupEnd, so all its calls are
 * one event, and a call outside a group is a group of one. */
#include "base/array.h"
#include "device/probe/work.h"

#include <nccl.h>

typedef struct {
    const void *data;
    size_t count;
    ncclDataType_t type;
} buffer;

static _Thread_local struct {
    int depth;
    struct steptrace_entry *entry;
    size_t calls;
    ST_ARRAY(buffer) received;
    bool observed;
} group;

static void add_buffer(const char *label, size_t index, uint32_t role, buffer each)
{
    static const char *const dtypes[] = {"int8",    "uint8",    "int32",         "uint32",
                                         "int64",   "uint64",   "float16",       "float32",
                                         "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"};
    if (!each.data || !each.count)
        return;
    const char *dtype = (size_t)each.type < ST_COUNT(dtypes) ? dtypes[each.type] : NULL;
    char name[32];
    snprintf(name, sizeof name, index ? "%s %zu" : "%s", label, index);
    group.observed &= dtype && steptrace_private_operand(group.entry, name, role, dtype,
                                                         &(st_tensor){(void *)each.data,
                                                                      st_number_size(st_number_of(dtype)), 1,
                                                                      (int64_t[]){(int64_t)each.count, 1}});
}

static void add_call(const char *name, CUstream stream, buffer sent, buffer received)
{
    if (!group.entry) {
        group.entry = steptrace_private_begin(STEPTRACE_LIBRARY, name, stream);
        group.observed = true;
        group.calls = group.received.count = 0;
    }
    char detail[96];
    snprintf(detail, sizeof detail, "{\"calls\": %zu, \"sent\": %zu, \"received\": %zu}", group.calls + 1,
             sent.count, received.count);
    steptrace_private_describe(group.entry, detail);
    add_buffer("sent", group.calls++, STEPTRACE_READ, sent);
    group.observed &= ST_PUSH(group.received, received);
}

static void enter(void)
{
    if (group.depth == 0)
        steptrace_start(group.entry);
    st_inside_nccl = true;
}

static ncclResult_t leave(ncclResult_t result)
{
    st_inside_nccl = false;
    bool failed = result != ncclSuccess && result != ncclInProgress;
    if (!group.entry || (group.depth > 0 && !failed))
        return result;
    /* A communicator that does not block has not reached the stream yet. */
    for (size_t i = 0; result == ncclSuccess && i < group.received.count; i++)
        add_buffer("received", i, STEPTRACE_WRITE, group.received.items[i]);
    __typeof__(ncclGetErrorString) *meaning = ST_LIBRARY_FUNCTION(ncclGetErrorString);
    uint32_t flags = failed                                    ? STEPTRACE_FAILED
                     : result == ncclSuccess && group.observed ? 0
                                                               : STEPTRACE_UNOBSERVED;
    steptrace_commit(group.entry, flags, !failed ? NULL : meaning ? meaning(result) : "an NCCL error");
    group.entry = NULL;
    return result;
}

static int ask(ncclResult_t (*question)(ncclComm_t, int *), ncclComm_t communicator)
{
    int answer = -1;
    return question && question(communicator, &answer) == ncclSuccess ? answer : -1;
}

static size_t times_ranks(size_t count, ncclComm_t communicator)
{
    int ranks = ask(ST_LIBRARY_FUNCTION(ncclCommCount), communicator);
    return ranks > 0 ? count * (size_t)ranks : 0;
}

static size_t at_root(size_t count, int root, ncclComm_t communicator)
{
    return ask(ST_LIBRARY_FUNCTION(ncclCommUserRank), communicator) == root ? count : 0;
}

#define DECLARE(name, parameters) \
    ST_LIBRARY_HOOK(name, ncclResult_t, parameters, "nccl" #name); \
    _Static_assert(__builtin_types_compatible_p(__typeof__(nccl##name), __typeof__(wrap_##name)), #name)

/* NCCL calls some of its own functions through the wrappers. */
#define PASS_ON_UNLESS(condition, name, arguments) \
    __typeof__(wrap_##name) *real = (__typeof__(wrap_##name) *)st_hook_real(&hook_##name); \
    if (!real || st_inside_nccl || !(condition)) \
    return real ? real arguments : ncclInternalError

#define CALL(name, parameters, arguments, from, sent, to, received) \
    DECLARE(name, (ST_UNPACK parameters, ncclComm_t comm, cudaStream_t stream)); \
    ncclResult_t wrap_##name(ST_UNPACK parameters, ncclComm_t comm, cudaStream_t stream) \
    { \
        PASS_ON_UNLESS(st_wishes_for(stream) & ST_PROBE_EVENTS, name, (ST_UNPACK arguments, comm, stream)); \
        add_call(hook_##name.symbol, stream, (buffer){from, sent, type}, (buffer){to, received, type}); \
        enter(); \
        return leave(real(ST_UNPACK arguments, comm, stream)); \
    }

#define ENDS const void *from, void *to, size_t count, ncclDataType_t type

// clang-format off
CALL(AllReduce, (ENDS, ncclRedOp_t op), (from, to, count, type, op), from, count, to, count)
CALL(AllGather, (ENDS), (from, to, count, type), from, count, to, times_ranks(count, comm))
CALL(ReduceScatter, (ENDS, ncclRedOp_t op), (from, to, count, type, op), from, times_ranks(count, comm), to, count)
CALL(Broadcast, (ENDS, int root), (from, to, count, type, root), from, at_root(count, root, comm), to, count)
CALL(Reduce, (ENDS, ncclRedOp_t op, int root), (from, to, count, type, op, root),
     from, count, to, at_root(count, root, comm))
CALL(Bcast, (void *data, size_t count, ncclDataType_t type, int root), (data, count, type, root),
     data, at_root(count, root, comm), data, count)
CALL(Send, (const void *from, size_t count, ncclDataType_t type, int peer), (from, count, type, peer),
     from, count, NULL, 0)
CALL(Recv, (void *to, size_t count, ncclDataType_t type, int peer), (to, count, type, peer), NULL, 0, to, count)
#if NCCL_VERSION_CODE >= 22800
CALL(AlltoAll, (ENDS), (from, to, count, type), from, times_ranks(count, comm), to, times_ranks(count, comm))
CALL(Gather, (ENDS, int root), (from, to, count, type, root),
     from, count, to, at_root(times_ranks(count, comm), root, comm))
CALL(Scatter, (ENDS, int root), (from, to, count, type, root),
     from, at_root(times_ranks(count, comm), root, comm), to, count)
#endif
// clang-format on

DECLARE(GroupStart, (void));
ncclResult_t wrap_GroupStart(void)
{
    PASS_ON_UNLESS(true, GroupStart, ());
    group.depth++;
    return real();
}

DECLARE(GroupEnd, (void));
ncclResult_t wrap_GroupEnd(void)
{
    PASS_ON_UNLESS(group.depth > 0, GroupEnd, ());
    group.depth--;
    enter();
    return leave(real());
}
