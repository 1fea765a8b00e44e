/* NCCL for one rank. Unlike the real one, it launches a kernel even so. */
#include "client.h"
#include "library_kernels.h"

#include <nccl.h>
#include <stdlib.h>

enum {
    MAX_GROUPED = 64
};

struct ncclComm {
    mock_client client;
};

typedef struct {
    mock_collective arguments;
    ncclComm_t comm;
    cudaStream_t stream;
} operation;

static _Thread_local operation grouped[MAX_GROUPED];
static _Thread_local int grouped_count, group_depth;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    *id = (ncclUniqueId){"mock"};
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank)
{
    (void)id;
    mock_client client;
    if (ranks != 1 || rank != 0)
        return ncclInvalidArgument;
    if (!mock_client_open(&client, MOCK_NCCL_KERNEL))
        return ncclUnhandledCudaError;
    *comm = malloc(sizeof **comm);
    if (!*comm)
        return ncclSystemError;
    (*comm)->client = client;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    *count = 1;
    return comm ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    *rank = 0;
    return comm ? ncclSuccess : ncclInvalidArgument;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                        "internal error", "invalid argument",     "invalid usage"};
    return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

static ncclResult_t launch(operation *op)
{
    size_t size = sizeof op->arguments;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &op->arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    const mock_client *client = &op->comm->client;
    CUresult result = client->launch(client->kernel, 1, 1, 1, 256, 1, 1, 0, op->stream, NULL, extra);
    return result ? ncclUnhandledCudaError : ncclSuccess;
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
    if (--group_depth > 0)
        return ncclSuccess;
    ncclResult_t result = ncclSuccess;
    for (int i = 0; i < grouped_count && !result; i++)
        result = launch(&grouped[i]);
    grouped_count = 0;
    return result;
}

static ncclResult_t issue(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream)
{
    static const size_t sizes[ncclNumTypes] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,    [ncclInt32] = 4,      [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2,    [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2, [ncclFloat8e4m3] = 1, [ncclFloat8e5m2] = 1,
    };
    if (!comm || (unsigned)type >= ncclNumTypes)
        return ncclInvalidArgument;
    if (count == 0)
        return ncclSuccess;
    operation op = {{to, from, count * sizes[type]}, comm, stream};
    if (group_depth == 0)
        return launch(&op);
    if (grouped_count == MAX_GROUPED)
        return ncclInternalError;
    grouped[grouped_count++] = op;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    return (unsigned)reduction < ncclNumOps ? issue(from, to, count, type, comm, stream)
                                            : ncclInvalidArgument;
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream)
{
    return issue(from, to, count, type, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    return root == 0 ? issue(from, to, count, type, comm, stream) : ncclInvalidArgument;
}

/* The call goes through the dynamic linker, so it enters a preloaded wrapper a second time. */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}
