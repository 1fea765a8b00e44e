/* NCCL's entry points and its groups. Unlike the real one, it launches a kernel even for one rank, and lets
 * ranks share a device. A communicator that does not block does its work when it is polled a second time. */
#include "exchange.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

typedef struct {
    ncclComm_t comm; /* whose other members are awaited, or which is split */
    int colour, key;
    ncclComm_t *child; /* NULL unless it is a split */
} meeting;

typedef struct group {
    call calls[MAX_GROUPED];
    meeting meetings[MAX_GROUPED];
    int call_count, meeting_count;
    ncclComm_t polled; /* the communicator that does not block, if any */
    int polls;
    ncclResult_t error;
} group;

static _Thread_local group grouped;
static _Thread_local int group_depth;

static bool is_first_on_its_stream(const call *calls, int index)
{
    for (int i = 0; i < index; i++)
        if (calls[i].stream == calls[index].stream)
            return false;
    return true;
}

static ncclResult_t carry_out(const group *work)
{
    ncclResult_t result = ncclSuccess;
    for (const meeting *each = work->meetings; each < work->meetings + work->meeting_count && !result; each++)
        if (each->child)
            result = mock_split(each->comm, each->colour, each->key, each->child);
        else
            mock_await_members(each->comm);
    for (int i = 0; i < work->call_count && !result; i++)
        if (is_first_on_its_stream(work->calls, i))
            result = mock_launch_calls(work->calls, work->call_count, work->calls[i].stream);
    return result;
}

static ncclResult_t end_group(void)
{
    group work = grouped;
    grouped = (group){0};
    if (work.error || !work.polled)
        return work.error ? work.error : carry_out(&work);
    work.polled->pending = malloc(sizeof work);
    if (!work.polled->pending)
        return ncclSystemError;
    *work.polled->pending = work;
    return ncclInProgress;
}

/* A call outside a group is a group of one, and an error fails the whole group. */
static ncclResult_t added(ncclComm_t comm, ncclResult_t result)
{
    if (result)
        grouped.error = result;
    else if (!comm->blocking)
        grouped.polled = comm;
    return group_depth ? result : end_group();
}

static ncclResult_t add_meeting(meeting each)
{
    if (!each.comm || grouped.meeting_count == MAX_GROUPED)
        return added(NULL, ncclInvalidArgument);
    grouped.meetings[grouped.meeting_count++] = each;
    return added(each.comm, ncclSuccess);
}

static ncclResult_t add_call(call each)
{
    if (!mock_is_valid(&each) || grouped.call_count == MAX_GROUPED)
        return added(NULL, ncclInvalidArgument);
    if (each.count || each.kind >= SEND)
        grouped.calls[grouped.call_count++] = each;
    return added(each.comm, ncclSuccess);
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (group_depth == 0)
        return ncclInvalidUsage;
    return --group_depth ? ncclSuccess : end_group();
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate)
{
    (void)estimate;
    if (group_depth == 0)
        return ncclInvalidUsage;
    if (--group_depth == 0)
        grouped = (group){0};
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    if (!comm)
        return ncclInvalidArgument;
    *state = comm->pending ? ncclInProgress : ncclSuccess;
    if (comm->pending && comm->pending->polls++) {
        *state = carry_out(comm->pending);
        free(comm->pending);
        comm->pending = NULL;
    }
    return ncclSuccess;
}

static uint64_t random_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        abort();
    return id;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    *id = (ncclUniqueId){0};
    memcpy(id, &(uint64_t){random_id()}, sizeof(uint64_t));
    return ncclSuccess;
}

static ncclResult_t init(ncclComm_t *comm, int ranks, const ncclUniqueId *id, int rank,
                         const ncclConfig_t *config)
{
    uint64_t number;
    memcpy(&number, id, sizeof number);
    ncclResult_t result = mock_join(comm, number, ranks, rank, !config || config->blocking);
    return result ? added(NULL, result) : add_meeting((meeting){.comm = *comm});
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank)
{
    return init(comm, ranks, &id, rank, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return init(comm, ranks, &id, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config)
{
    return id_count > 0 && ids ? init(comm, ranks, ids, rank, config) : ncclInvalidArgument;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices)
{
    (void)devices;
    uint64_t id = random_id();
    ncclResult_t result = comms ? ncclSuccess : ncclInvalidArgument;
    for (int i = 0; i < count && !result; i++)
        result = mock_join(&comms[i], id, count, i, true);
    return result;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t *child, ncclConfig_t *config)
{
    (void)config;
    *child = NULL;
    return add_meeting((meeting){comm, colour, key, child});
}

/* Its memory stays, since work that is still queued refers to it. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    (void)comm;
    return ncclSuccess;
}

/* As on hardware, a kernel that was waiting ends, and its stream goes on. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (comm)
        comm->aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    if (!comm || comm->pending)
        return ncclInvalidArgument;
    *count = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    if (!comm || comm->pending)
        return ncclInvalidArgument;
    *rank = comm->rank;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                        "internal error", "invalid argument",     "invalid usage"};
    return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

#define ENDS const void *from, void *to, size_t count, ncclDataType_t type
#define CALL(name, kind, reduction, peer, ...) \
    ncclResult_t nccl##name(__VA_ARGS__, ncclComm_t comm, cudaStream_t stream) \
    { \
        return add_call((call){kind, from, to, count, type, reduction, peer, comm, stream}); \
    }

CALL(AllReduce, ALL_REDUCE, op, 0, ENDS, ncclRedOp_t op)
CALL(AllGather, ALL_GATHER, ncclSum, 0, ENDS)
CALL(ReduceScatter, REDUCE_SCATTER, op, 0, ENDS, ncclRedOp_t op)
CALL(Broadcast, BROADCAST, ncclSum, root, ENDS, int root)
CALL(Reduce, REDUCE, op, root, ENDS, ncclRedOp_t op, int root)
CALL(Gather, GATHER, ncclSum, root, ENDS, int root)
CALL(Scatter, SCATTER, ncclSum, root, ENDS, int root)
CALL(AlltoAll, ALL_TO_ALL, ncclSum, 0, ENDS)

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_call((call){SEND, from, NULL, count, type, ncclSum, peer, comm, stream});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_call((call){RECV, NULL, to, count, type, ncclSum, peer, comm, stream});
}

/* The call goes through the dynamic linker, so it enters a preloaded wrapper a second time. */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}
