/* The wrappers of NCCL. */
#include "probe/nccl_hooks.h"

#define CALL(name, operation, parameters, arguments, from, sent, to, received, reduction, peer) \
    ST_NCCL_WRAPPER(name, (ST_UNPACK parameters, ncclComm_t comm, cudaStream_t stream), \
                    (ST_UNPACK arguments, comm, stream)) \
    { \
        st_nccl_add(&(st_nccl_call){"nccl" #name, operation, caller, comm, stream, from, to, sent, received, \
                                    count, type, reduction, peer}); \
        st_nccl_enter(); \
        return st_nccl_leave(ST_INSIDE_NCCL(real(ST_UNPACK arguments, comm, stream))); \
    }

#define ENDS const void *from, void *to, size_t count, ncclDataType_t type

// clang-format off
CALL(AllReduce, "all_reduce", (ENDS, ncclRedOp_t op), (from, to, count, type, op),
     from, ST_COUNTED, to, ST_COUNTED, op, -1)
CALL(AllGather, "all_gather", (ENDS), (from, to, count, type), from, ST_COUNTED, to, ST_PER_RANK, -1, -1)
CALL(ReduceScatter, "reduce_scatter", (ENDS, ncclRedOp_t op), (from, to, count, type, op),
     from, ST_PER_RANK, to, ST_COUNTED, op, -1)
CALL(Broadcast, "broadcast", (ENDS, int root), (from, to, count, type, root),
     from, ST_COUNTED | ST_AT_ROOT, to, ST_COUNTED, -1, root)
CALL(Bcast, "broadcast", (void *data, size_t count, ncclDataType_t type, int root), (data, count, type, root),
     data, ST_COUNTED | ST_AT_ROOT, data, ST_COUNTED, -1, root)
CALL(Reduce, "reduce", (ENDS, ncclRedOp_t op, int root), (from, to, count, type, op, root),
     from, ST_COUNTED, to, ST_COUNTED | ST_AT_ROOT, op, root)
CALL(Send, "send", (const void *from, size_t count, ncclDataType_t type, int peer), (from, count, type, peer),
     from, ST_COUNTED, NULL, ST_NOTHING, -1, peer)
CALL(Recv, "recv", (void *to, size_t count, ncclDataType_t type, int peer), (to, count, type, peer),
     NULL, ST_NOTHING, to, ST_COUNTED, -1, peer)
#if NCCL_VERSION_CODE >= 22800
CALL(AlltoAll, "all_to_all", (ENDS), (from, to, count, type), from, ST_PER_RANK, to, ST_PER_RANK, -1, -1)
CALL(Gather, "gather", (ENDS, int root), (from, to, count, type, root),
     from, ST_COUNTED, to, ST_PER_RANK | ST_AT_ROOT, -1, root)
CALL(Scatter, "scatter", (ENDS, int root), (from, to, count, type, root),
     from, ST_PER_RANK | ST_AT_ROOT, to, ST_COUNTED, -1, root)
#endif
// clang-format on

ST_LIBRARY_HOOK(GroupStart, ncclResult_t, (void), "ncclGroupStart");
ncclResult_t wrap_GroupStart(void)
{
    __typeof__(ncclGroupStart) *real = (__typeof__(ncclGroupStart) *)st_hook_real(&hook_GroupStart);
    if (real && !st_inside_nccl)
        st_nccl_open_group();
    return real ? real() : ncclInternalError;
}

ST_LIBRARY_HOOK(GroupEnd, ncclResult_t, (void), "ncclGroupEnd");
ncclResult_t wrap_GroupEnd(void)
{
    __typeof__(ncclGroupEnd) *real = (__typeof__(ncclGroupEnd) *)st_hook_real(&hook_GroupEnd);
    if (!real || st_inside_nccl || !st_nccl_close_group())
        return real ? real() : ncclInternalError;
    st_nccl_enter();
    ncclResult_t result = st_nccl_leave(ST_INSIDE_NCCL(real()));
    st_nccl_find_children();
    return result;
}

ST_NCCL_WRAPPER(GroupSimulateEnd, (ncclSimInfo_t * estimate), (estimate))
{
    if (st_nccl_close_group())
        st_nccl_discard_group();
    return ST_INSIDE_NCCL(real(estimate));
}

ST_NCCL_WRAPPER(CommGetAsyncError, (ncclComm_t comm, ncclResult_t *state), (comm, state))
{
    bool is_deferred = st_nccl_is_deferred(comm); /* first, or the answer could be about an earlier call */
    ncclResult_t result = ST_INSIDE_NCCL(real(comm, state));
    if (result != ncclSuccess || *state == ncclInProgress)
        return result;
    if (is_deferred)
        st_nccl_resume(comm, *state);
    st_nccl_find_children();
    return result;
}

#define MAKES(name, parameters, arguments, naming) \
    ST_NCCL_WRAPPER(name, parameters, arguments) \
    { \
        ncclResult_t result = ST_INSIDE_NCCL(real arguments); \
        if (!st_nccl_failed(result)) \
            (naming); \
        return result; \
    }

// clang-format off
MAKES(CommInitRank, (ncclComm_t *made, int size, ncclUniqueId id, int own), (made, size, id, own),
      st_nccl_name_by_id(made, &id, own, size, caller))
MAKES(CommInitRankConfig, (ncclComm_t *made, int size, ncclUniqueId id, int own, ncclConfig_t *config),
      (made, size, id, own, config), st_nccl_name_by_id(made, &id, own, size, caller))
MAKES(CommInitRankScalable,
      (ncclComm_t *made, int size, int own, int count, ncclUniqueId *ids, ncclConfig_t *config),
      (made, size, own, count, ids, config), st_nccl_name_by_id(made, ids, own, size, caller))
MAKES(CommInitAll, (ncclComm_t *made, int count, const int *devices), (made, count, devices),
      st_nccl_name_local(made, count))
MAKES(CommSplit, (ncclComm_t comm, int colour, int key, ncclComm_t *made, ncclConfig_t *config),
      (comm, colour, key, made, config), st_nccl_name_split(made, comm, colour))
// clang-format on

ST_NCCL_WRAPPER(CommDestroy, (ncclComm_t comm), (comm))
{
    st_nccl_forget(comm);
    return ST_INSIDE_NCCL(real(comm));
}

ST_NCCL_WRAPPER(CommAbort, (ncclComm_t comm), (comm))
{
    st_nccl_abandon(comm);
    st_nccl_forget(comm);
    return ST_INSIDE_NCCL(real(comm));
}
