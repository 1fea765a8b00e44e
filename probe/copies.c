/* Copies and memsets, in every variant that the driver has. */
#include "probe/work.h"

/* Either end is 0 where it is the host, an array or a constant. */
typedef struct {
    CUdeviceptr to, from;
    size_t size; /* or 0 where the shape is not one range: then the buffers are found as a kernel's are */
} transfer;

static bool add_end(const st_work *work, const char *label, uint32_t role, CUdeviceptr address, size_t size)
{
    if (!address || !work->entry)
        return false;
    st_tensor range = {(void *)address, 1, 1, (int64_t[]){(int64_t)size, 1}};
    return size ? steptrace_private_operand(work->entry, label, role, NULL, &range)
                : steptrace_private_scan(work->entry, label, address);
}

static st_work begin_copy(const st_hook *hook, CUstream stream)
{
    st_work work = st_work_on(hook, stream);
    st_work_begin(&work, STEPTRACE_COPY, hook->base);
    return work;
}

static st_work start_copy(const st_hook *hook, CUstream stream, transfer copy)
{
    st_work work = begin_copy(hook, stream);
    add_end(&work, "source", STEPTRACE_READ, copy.from, copy.size);
    if (!copy.size)
        add_end(&work, "destination", STEPTRACE_WRITE, copy.to, 0);
    st_work_start(&work);
    return work;
}

static CUresult end_copy(st_work *work, transfer copy, CUresult result)
{
    if (!work->entry)
        return st_work_end(work, result);
    char detail[48];
    snprintf(detail, sizeof detail, "{\"bytes\": %zu}", copy.size);
    steptrace_private_describe(work->entry, copy.size ? detail : NULL);
    if (copy.size && !add_end(work, "destination", STEPTRACE_WRITE, copy.to, copy.size) && copy.from)
        work->flags |= STEPTRACE_HOST_READ;
    return st_work_end(work, result);
}

#define BODY(stream, arguments, ...) \
    { \
        const transfer copy = {__VA_ARGS__}; \
        st_work work = start_copy(hook, stream, copy); \
        return end_copy(&work, copy, real arguments); \
    }

#define BLOCKING(name, version, since, parameters, arguments, ...) \
    ST_STREAM_CALL(name, version, _ptds, since, ST_NEXT_ABI, parameters, arguments) \
    BODY(NULL, arguments, __VA_ARGS__)

#define BOTH(name, version, since, parameters, arguments, ...) \
    BLOCKING(name, version, since, parameters, arguments, __VA_ARGS__) \
    ST_STREAM_CALL(name##Async, version, _ptsz, since, ST_NEXT_ABI, (ST_UNPACK parameters, CUstream stream), \
                   (ST_UNPACK arguments, stream)) \
    BODY(stream, (ST_UNPACK arguments, stream), __VA_ARGS__)

/* The asynchronous memsets never got a second version. */
#define MEMSET(name, parameters, arguments, size) \
    BLOCKING(name, _v2, 3020, parameters, arguments, to, 0, size) \
    ST_STREAM_CALL(name##Async, , _ptsz, 3020, ST_NEXT_ABI, (ST_UNPACK parameters, CUstream stream), \
                   (ST_UNPACK arguments, stream)) \
    BODY(stream, (ST_UNPACK arguments, stream), to, 0, size)

#define MEMSETS(bits, type) \
    MEMSET(MemsetD##bits, (CUdeviceptr to, type value, size_t count), (to, value, count), \
           count * sizeof(type)) \
    MEMSET(MemsetD2D##bits, (CUdeviceptr to, size_t pitch, type value, size_t width, size_t height), \
           (to, pitch, value, width, height), 0)

#define ON_DEVICE(shape, end) \
    ((shape) && ((shape)->end##MemoryType == CU_MEMORYTYPE_DEVICE || \
                 (shape)->end##MemoryType == CU_MEMORYTYPE_UNIFIED) \
         ? (shape)->end##Device \
         : 0)
#define SHAPED(variants, name, version, since, type) \
    variants(name, version, since, (const type *shape), (shape), ON_DEVICE(shape, dst), \
             ON_DEVICE(shape, src), 0)

// clang-format off
BOTH(Memcpy, , 4000, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size), to, from, size)
BOTH(MemcpyDtoD, _v2, 3020, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size), to, from, size)
BOTH(MemcpyHtoD, _v2, 3020, (CUdeviceptr to, const void *from, size_t size), (to, from, size), to, 0, size)
BOTH(MemcpyDtoH, _v2, 3020, (void *to, CUdeviceptr from, size_t size), (to, from, size), 0, from, size)
BOTH(MemcpyPeer, , 4000, (CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here, size_t size),
     (to, there, from, here, size), 0, 0, size) /* one end belongs to another context */
BOTH(MemcpyHtoA, _v2, 3020, (CUarray to, size_t at, const void *from, size_t size), (to, at, from, size), 0, 0, size)
BOTH(MemcpyAtoH, _v2, 3020, (void *to, CUarray from, size_t at, size_t size), (to, from, at, size), 0, 0, size)
BLOCKING(MemcpyDtoA, _v2, 3020, (CUarray to, size_t at, CUdeviceptr from, size_t size), (to, at, from, size),
         0, from, size)
BLOCKING(MemcpyAtoD, _v2, 3020, (CUdeviceptr to, CUarray from, size_t at, size_t size), (to, from, at, size),
         to, 0, size)
BLOCKING(MemcpyAtoA, _v2, 3020, (CUarray to, size_t to_at, CUarray from, size_t from_at, size_t size),
         (to, to_at, from, from_at, size), 0, 0, size)
SHAPED(BOTH, Memcpy2D, _v2, 3020, CUDA_MEMCPY2D)
SHAPED(BLOCKING, Memcpy2DUnaligned, _v2, 3020, CUDA_MEMCPY2D)
SHAPED(BOTH, Memcpy3D, _v2, 3020, CUDA_MEMCPY3D)
BOTH(Memcpy3DPeer, , 4000, (const CUDA_MEMCPY3D_PEER *shape), (shape), 0, 0, 0)
MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned int)
// clang-format on

static st_work start_batch(const st_hook *hook, CUstream stream, const CUdeviceptr *to,
                           const CUdeviceptr *from, const CUDA_MEMCPY3D_BATCH_OP *shapes, size_t count)
{
    st_work work = begin_copy(hook, stream);
    for (size_t i = 0; work.entry && i < count; i++) {
        char labels[2][40];
        snprintf(labels[0], sizeof labels[0], "source %zu", i);
        snprintf(labels[1], sizeof labels[1], "destination %zu", i);
        for (size_t end = 0; end < 2; end++) {
            const CUmemcpy3DOperand *shape = !shapes ? NULL : end ? &shapes[i].dst : &shapes[i].src;
            if (shape && shape->type == CU_MEMCPY_OPERAND_TYPE_POINTER)
                add_end(&work, labels[end], STEPTRACE_READ, shape->op.ptr.ptr, 0);
            else if (to && from)
                add_end(&work, labels[end], STEPTRACE_READ, end ? to[i] : from[i], 0);
        }
    }
    st_work_start(&work);
    return work;
}

#define BATCH(name, version, since, until, parameters, arguments, ...) \
    ST_STREAM_CALL(name, version, _ptsz, since, until, (ST_UNPACK parameters, CUstream stream), \
                   (ST_UNPACK arguments, stream)) \
    { \
        st_work work = start_batch(hook, stream, __VA_ARGS__, count); \
        return st_work_end(&work, real(ST_UNPACK arguments, stream)); \
    }
#define RANGES \
    CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes, \
        size_t *indices, size_t attribute_count
#define PASS_RANGES to, from, sizes, count, attributes, indices, attribute_count

// clang-format off
BATCH(MemcpyBatchAsync, , 12080, 13000, (RANGES, size_t *failed), (PASS_RANGES, failed), to, from, NULL)
BATCH(MemcpyBatchAsync, _v2, 13000, ST_NEXT_ABI, (RANGES), (PASS_RANGES), to, from, NULL)
BATCH(Memcpy3DBatchAsync, , 12080, 13000,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *shapes, size_t *failed, unsigned long long flags),
      (count, shapes, failed, flags), NULL, NULL, shapes)
BATCH(Memcpy3DBatchAsync, _v2, 13000, ST_NEXT_ABI,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *shapes, unsigned long long flags), (count, shapes, flags),
      NULL, NULL, shapes)
// clang-format on
