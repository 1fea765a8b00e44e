/* The mock NCCL's kernel. In a collective, every member gives all its input to every member, who then works
 * out its own result. Reductions are in the order of the ranks, and for float32 alone. */
#include "exchange.h"
#include "library_kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mailbox *box; /* NULL once it is over */
    turns *turns;
    uint64_t turn;
    char *data;
    size_t size, moved;
    bool posted;
} transfer;

typedef struct {
    call call;
    transfer sends[MAX_RANKS], receives[MAX_RANKS];
    char *inputs; /* every member's */
} operation;

/* It is never freed, since a graph may launch it again. */
typedef struct {
    bool started;
    int count;
    operation operations[];
} plan;

static size_t size_of(const call *each)
{
    static const size_t sizes[ncclNumTypes] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,    [ncclInt32] = 4,      [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2,    [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2, [ncclFloat8e4m3] = 1, [ncclFloat8e5m2] = 1,
    };
    return each->count * sizes[each->type];
}

static bool reduces(const call *each)
{
    return each->kind == ALL_REDUCE || each->kind == REDUCE_SCATTER || each->kind == REDUCE;
}

bool mock_is_valid(const call *each)
{
    return each->comm && !each->comm->pending && (unsigned)each->type < ncclNumTypes &&
           (unsigned)each->reduction < ncclNumOps && each->peer >= 0 && each->peer < each->comm->size &&
           (!reduces(each) || each->type == ncclFloat32);
}

static bool is_in_parts(const call *each)
{
    return each->kind == REDUCE_SCATTER || each->kind == SCATTER || each->kind == ALL_TO_ALL;
}

static bool gives(const call *each, int member)
{
    return (each->kind != BROADCAST && each->kind != SCATTER) || member == each->peer;
}

static transfer begin_transfer(mailbox *box, turns *line, const void *data, size_t size)
{
    return (transfer){box, line, line->started++, (char *)data, size, 0, false};
}

static void start_with(operation *op, int member)
{
    const call *each = &op->call;
    ncclComm_t comm = each->comm;
    size_t size = size_of(each);
    int lane = each->kind >= SEND;
    if (each->kind != RECV)
        op->sends[member] =
            begin_transfer(mock_mailbox(comm, lane, comm->rank, member), &comm->sends[lane][member],
                           (const char *)each->from + (is_in_parts(each) ? member * size : 0),
                           gives(each, comm->rank) ? size : 0);
    if (each->kind != SEND)
        op->receives[member] =
            begin_transfer(mock_mailbox(comm, lane, member, comm->rank), &comm->receives[lane][member],
                           lane ? each->to : op->inputs + member * size, gives(each, member) ? size : 0);
}

static void start(operation *op)
{
    op->inputs = malloc(size_of(&op->call) * op->call.comm->size + 1);
    if (!op->inputs)
        abort();
    for (int member = 0; member < op->call.comm->size; member++)
        if (op->call.kind < SEND || member == op->call.peer)
            start_with(op, member);
}

static uint64_t signature_of(const call *each)
{
    uint64_t shape = each->count << 16 | each->type;
    return each->kind >= SEND ? shape : shape | each->kind << 4 | each->peer << 8 | each->reduction << 12;
}

static size_t next_piece(transfer *each)
{
    size_t left = each->size - each->moved;
    return left < sizeof each->box->bytes ? left : sizeof each->box->bytes;
}

static void end_transfer(transfer *each)
{
    each->turns->finished++;
    each->box = NULL;
}

/* Both are true if they got any further. */

static bool send_more(transfer *each, uint64_t signature)
{
    if (!each->box || each->turns->finished != each->turn || each->box->full)
        return false;
    if (each->posted && each->moved == each->size) {
        end_transfer(each);
        return true;
    }
    size_t piece = next_piece(each);
    if (piece)
        memcpy(each->box->bytes, each->data + each->moved, piece);
    each->moved += piece;
    each->box->signature = signature;
    each->box->full = each->posted = true;
    return true;
}

static bool receive_more(transfer *each, uint64_t signature)
{
    if (!each->box || each->turns->finished != each->turn || !each->box->full ||
        each->box->signature != signature)
        return false;
    size_t piece = next_piece(each);
    if (piece)
        memcpy(each->data + each->moved, each->box->bytes, piece);
    each->moved += piece;
    each->box->full = false;
    if (each->moved == each->size)
        end_transfer(each);
    return true;
}

static float combine(ncclRedOp_t reduction, float a, float b)
{
    if (reduction == ncclMax || reduction == ncclMin)
        return reduction == ncclMax ? fmaxf(a, b) : fminf(a, b);
    return reduction == ncclProd ? a * b : a + b;
}

static void reduce(const call *each, const float *inputs)
{
    for (size_t i = 0; i < each->count; i++) {
        float result = inputs[i];
        for (int member = 1; member < each->comm->size; member++)
            result = combine(each->reduction, result, inputs[member * each->count + i]);
        ((float *)each->to)[i] = each->reduction == ncclAvg ? result / (float)each->comm->size : result;
    }
}

static void deliver(const call *each, const char *inputs)
{
    bool is_for_root = each->kind == REDUCE || each->kind == GATHER;
    if (each->kind >= SEND || each->comm->aborted || (is_for_root && each->comm->rank != each->peer))
        return;
    size_t size = size_of(each);
    if (reduces(each))
        reduce(each, (const float *)inputs);
    else if (each->kind == BROADCAST || each->kind == SCATTER)
        memcpy(each->to, inputs + each->peer * size, size);
    else
        memcpy(each->to, inputs, size * each->comm->size);
}

static bool move_data(operation *op)
{
    bool moved = false;
    for (int member = 0; member < op->call.comm->size; member++) {
        moved |= send_more(&op->sends[member], signature_of(&op->call));
        moved |= receive_more(&op->receives[member], signature_of(&op->call));
    }
    return moved;
}

static bool is_over(const operation *op)
{
    for (int member = 0; member < op->call.comm->size; member++)
        if (op->sends[member].box || op->receives[member].box)
            return op->call.comm->aborted;
    return true;
}

static bool progress(void *argument)
{
    plan *self = argument;
    operation *end = self->operations + self->count;
    for (operation *op = self->operations; op < end && !self->started; op++)
        start(op);
    self->started = true;
    for (bool moved = true; moved;) {
        moved = false;
        for (operation *op = self->operations; op < end; op++)
            moved |= move_data(op);
    }
    for (operation *op = self->operations; op < end; op++)
        if (!is_over(op))
            return false;
    for (operation *op = self->operations; op < end; op++) {
        deliver(&op->call, op->inputs);
        free(op->inputs);
    }
    self->started = false;
    return true;
}

ncclResult_t mock_launch_calls(const call *calls, int count, cudaStream_t stream)
{
    plan *made = calloc(1, sizeof *made + count * sizeof(operation));
    if (!made)
        return ncclSystemError;
    for (int i = 0; i < count; i++)
        if (calls[i].stream == stream)
            made->operations[made->count++].call = calls[i];
    mock_collective arguments = {progress, made};
    size_t size = sizeof arguments;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    const mock_client *client = &calls->comm->client;
    CUresult result = client->launch(client->kernel, 1, 1, 1, 256, 1, 1, 0, stream, NULL, extra);
    return result ? ncclUnhandledCudaError : ncclSuccess;
}
