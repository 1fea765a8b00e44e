/* Digests and copies of many tensors, queued on a stream. A word in host memory, written last, says
 * that all of it has arrived. */
#include "base/leaf.h"
#include "device/device.h"
#include "device/digest_launch.h"
#include "device/engine.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(offsetof(st_digest_result, head) == sizeof(st_leaf), "a result begins with an st_leaf");

/* The kernel copies as it hashes, so those bytes always match their digest. Only what may overlap goes to the
 * copy engines, and not if it is so small that the call would cost more. */
enum {
    LARGEST_KERNEL_COPY = 256 << 10
};

typedef struct {
    size_t size, item_size;
    st_number number;
    st_digest_result *results;
    char *bytes;
    bool by_engine;
} part;

struct st_batch {
    st_engine *engine;
    CUstream last_stream;
    st_chunk *chunk;
    _Atomic uint32_t *arrived;
    part parts[];
};

static size_t leaves_of(size_t size)
{
    return (size + ST_LEAF_SIZE - 1) / ST_LEAF_SIZE;
}

int st_batch_device(void)
{
    const st_engine *engine = st_engine_get();
    return engine ? engine->device : -1;
}

bool st_batch_takes(int device, const st_tensor *tensor)
{
    st_walk walk;
    st_walk_init(&walk, tensor);
    if (device < 0 || walk.loops > ST_DIGEST_LOOPS || 16 % walk.item_size != 0)
        return false;
    int ordinal = -1;
    return walk.size == 0 ||
           (st_driver_get()->cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                   (CUdeviceptr)walk.data) == CUDA_SUCCESS &&
            ordinal == device);
}

/* Lays out the word, then all results in the order of the blocks, then the bytes to keep. */
static bool lay_out(st_batch *batch, const st_batch_item *items, size_t count)
{
    size_t leaves = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t size = st_tensor_count(&items[i].tensor) * items[i].tensor.item_size;
        batch->parts[i] =
            (part){size, items[i].tensor.item_size, items[i].number, NULL, items[i].copy, false};
        leaves += leaves_of(size);
        kept += items[i].keep ? st_device_align(size) : 0;
    }
    char *memory =
        st_engine_take(batch->engine, 16 + leaves * sizeof(st_digest_result) + kept, &batch->chunk);
    if (!memory)
        return false;
    batch->arrived = (_Atomic uint32_t *)memory;
    *batch->arrived = 0;
    st_digest_result *results = (st_digest_result *)(memory + 16);
    char *bytes = (char *)(results + leaves);
    for (size_t i = 0; i < count; i++) {
        part *each = &batch->parts[i];
        each->results = results;
        results += leaves_of(each->size);
        if (items[i].keep) {
            each->bytes = bytes;
            bytes += st_device_align(each->size);
        }
    }
    return true;
}

static st_digest_tensor describe(part *each, const st_batch_item *item, uint32_t first_leaf)
{
    st_walk walk;
    st_walk_init(&walk, &item->tensor);
    each->by_engine =
        item->copy && item->overlap && st_walk_is_dense(&walk) && each->size > LARGEST_KERNEL_COPY;
    st_digest_tensor described = {
        .data = (uint64_t)walk.data,
        .copy = each->by_engine ? 0 : (uint64_t)each->bytes,
        .size = each->size,
        .first_leaf = first_leaf,
        .number = (uint8_t)each->number,
        .item_size = (uint8_t)each->item_size,
        .loops = (uint16_t)walk.loops,
    };
    memcpy(described.counts, walk.counts, walk.loops * sizeof *walk.counts);
    memcpy(described.strides, walk.strides, walk.loops * sizeof *walk.strides);
    return described;
}

static bool launch_digests(st_batch *batch, const st_batch_item *items, size_t count, CUstream stream)
{
    st_digest_many argument; /* its head is an st_digest_few */
    for (size_t next = 0; next < count;) {
        uint32_t leaves = 0;
        argument.results = (uint64_t)batch->parts[next].results;
        for (argument.count = 0; next < count && argument.count < ST_DIGEST_MANY; next++) {
            part *each = &batch->parts[next];
            if (each->size)
                argument.tensors[argument.count++] = describe(each, &items[next], leaves);
            leaves += (uint32_t)leaves_of(each->size);
        }
        CUfunction kernel = argument.count <= ST_DIGEST_FEW ? batch->engine->few : batch->engine->many;
        if (leaves && st_driver_get()->cuLaunchKernel(kernel, leaves, 1, 1, ST_DIGEST_THREADS, 1, 1, 0,
                                                      stream, (void *[]){&argument}, NULL) != CUDA_SUCCESS)
            return false;
    }
    return true;
}

static bool launch_copies(const st_batch *batch, const st_batch_item *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const part *each = &batch->parts[i];
        if (each->by_engine &&
            st_driver_get()->cuMemcpyDtoHAsync(each->bytes, (CUdeviceptr)items[i].tensor.data, each->size,
                                               batch->last_stream) != CUDA_SUCCESS)
            return false;
    }
    return true;
}

static bool launch_overlapped(st_batch *batch, const st_batch_item *items, size_t count)
{
    const st_driver *driver = st_driver_get();
    st_engine *engine = batch->engine;
    size_t first = 0;
    while (first < count && !batch->parts[first].by_engine)
        first++;
    if (first == count)
        return true;
    if (driver->cuEventRecord(engine->produced, batch->last_stream) != CUDA_SUCCESS ||
        driver->cuStreamWaitEvent(engine->side, engine->produced, 0) != CUDA_SUCCESS)
        return false;
    batch->last_stream = engine->side;
    return launch_copies(batch, items, count);
}

static bool finish(const st_batch *batch)
{
    const st_driver *driver = st_driver_get();
    st_engine *engine = batch->engine;
    if (driver->cuStreamWriteValue32(batch->last_stream, (CUdeviceptr)batch->arrived, 1, 0) != CUDA_SUCCESS)
        return false;
    if (batch->last_stream == engine->side &&
        driver->cuEventRecord(engine->copied, engine->side) == CUDA_SUCCESS)
        engine->has_copied = true;
    return true;
}

st_batch *st_batch_launch(const st_batch_item *items, size_t count, void *stream)
{
    st_engine *engine = st_engine_get();
    st_batch *batch = engine ? calloc(1, sizeof *batch + count * sizeof(part)) : NULL;
    if (!batch)
        return NULL;
    batch->engine = engine;
    batch->last_stream = stream;
    if (lay_out(batch, items, count) && launch_digests(batch, items, count, stream) &&
        launch_overlapped(batch, items, count) && finish(batch))
        return batch;
    st_batch_free(batch);
    return NULL;
}

bool st_batch_wait(const st_batch *batch)
{
    return st_driver_get()->cuStreamSynchronize(batch->last_stream) == CUDA_SUCCESS &&
           st_batch_has_arrived(batch);
}

const char *st_batch_fault(const st_batch *batch)
{
    /* The job may have destroyed its own stream, and a ruined context shows on any. */
    const st_driver *driver = st_driver_get();
    CUresult result = driver->cuCtxPushCurrent(batch->engine->context);
    if (result == CUDA_SUCCESS) {
        result =
            st_engine_is_current(batch->engine) ? driver->cuStreamQuery(batch->engine->side) : CUDA_SUCCESS;
        driver->cuCtxPopCurrent(&(CUcontext){NULL});
    }
    return st_driver_is_fault(result) ? st_driver_error_name(result) : NULL;
}

bool st_batch_has_arrived(const st_batch *batch)
{
    return *batch->arrived != 0;
}

st_summary st_batch_summary(const st_batch *batch, size_t item)
{
    const part *each = &batch->parts[item];
    return st_summarise_leaves(each->results, sizeof *each->results, each->size, each->item_size);
}

double st_batch_first_number(const st_batch *batch, size_t item)
{
    return st_number_read(batch->parts[item].number, &batch->parts[item].results->head);
}

const void *st_batch_bytes(const st_batch *batch, size_t item)
{
    return batch->parts[item].bytes;
}

void st_batch_free(st_batch *batch)
{
    /* Memory that the device may still write is never handed out again. */
    if (batch && batch->chunk && st_batch_has_arrived(batch))
        st_engine_give_back(batch->chunk);
    free(batch);
}

void st_device_await_copies(void *stream)
{
    st_engine *engine = st_engine_get();
    if (engine && engine->has_copied)
        st_driver_get()->cuStreamWaitEvent(stream, engine->copied, 0);
}

void *st_device_copy_stream(void)
{
    const st_engine *engine = st_engine_get();
    return engine && engine->has_copied ? engine->side : NULL;
}
