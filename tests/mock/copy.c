/* Copies and fills. Any address serves as a device's. */
#include "driver.h"

#include <string.h>

typedef enum {
    TO_DEVICE,
    TO_HOST,
    WITHIN_DEVICE,
    WITHIN_HOST,
    BY_ADDRESS
} direction;

static void run_copy(const mock_work *work)
{
    memmove(work->to, work->payload_size ? work->payload : work->from, work->size);
}

static direction direction_of(const void *to, const void *from)
{
    if (mock_is_device_memory(from))
        return mock_is_device_memory(to) ? WITHIN_DEVICE : TO_HOST;
    return mock_is_device_memory(to) ? TO_DEVICE : WITHIN_HOST;
}

/* As on hardware, unpinned memory is read at the call, and written before the call returns. */
static CUresult copy(void *to, const void *from, size_t size, direction way, CUstream handle, bool waits,
                     const char *call)
{
    ENTER(NEEDS_CONTEXT);
    CUstream stream = mock_stream(handle);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (size == 0 || !to || !from)
        return size ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    if (way == BY_ADDRESS)
        way = direction_of(to, from);
    if (way == TO_HOST)
        mock_report("dtoh %zu stream %d\n", size, stream->number);
    waits = waits || ((way == TO_HOST || way == WITHIN_HOST) && !mock_is_pinned(to));
    bool staged = !waits && way == TO_DEVICE && !mock_is_pinned(from);
    mock_work work = {
        .run = run_copy, .to = to, .from = from, .size = size, .payload_size = staged ? size : 0};
    CUresult result = mock_submit(handle, mock_new_work(work, from));
    return result || !waits ? result : mock_synchronize(handle, call);
}

#define COPIES(name, to_type, from_type, way) \
    CUresult name(to_type to, from_type from, size_t size) \
    { \
        return copy((void *)to, (const void *)from, size, way, NULL, true, #name); \
    } \
    CUresult name##Async(to_type to, from_type from, size_t size, CUstream stream) \
    { \
        return copy((void *)to, (const void *)from, size, way, stream, false, #name "Async"); \
    }

COPIES(cuMemcpy, CUdeviceptr, CUdeviceptr, BY_ADDRESS)
COPIES(cuMemcpyHtoD, CUdeviceptr, const void *, TO_DEVICE)
COPIES(cuMemcpyDtoH, void *, CUdeviceptr, TO_HOST)
COPIES(cuMemcpyDtoD, CUdeviceptr, CUdeviceptr, WITHIN_DEVICE)

static void run_fill(const mock_work *work)
{
    for (size_t at = 0; at < work->size; at += work->payload_size)
        memcpy(work->to + at, work->payload, work->payload_size);
}

/* It waits if `call` is not NULL. */
static CUresult fill(CUdeviceptr to, const void *pattern, size_t width, size_t count, CUstream stream,
                     const char *call)
{
    ENTER(NEEDS_CONTEXT);
    if (to % width || (count && !to))
        return CUDA_ERROR_INVALID_VALUE;
    mock_work work = {.run = run_fill, .to = (char *)to, .size = count * width, .payload_size = width};
    CUresult result = mock_submit(stream, mock_new_work(work, pattern));
    return result || !call ? result : mock_synchronize(stream, call);
}

#define FILLS(name, type) \
    CUresult name(CUdeviceptr to, type value, size_t count) \
    { \
        return fill(to, &value, sizeof value, count, NULL, #name); \
    } \
    CUresult name##Async(CUdeviceptr to, type value, size_t count, CUstream stream) \
    { \
        return fill(to, &value, sizeof value, count, stream, NULL); \
    }

FILLS(cuMemsetD8, unsigned char)
FILLS(cuMemsetD16, unsigned short)
FILLS(cuMemsetD32, unsigned)

static void run_write_value(const mock_work *work)
{
    __atomic_store_n((uint32_t *)work->to, (uint32_t)work->size, __ATOMIC_RELEASE);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    if (!to || to % sizeof value)
        return CUDA_ERROR_INVALID_VALUE;
    return mock_submit(
        stream, mock_new_work((mock_work){.run = run_write_value, .to = (char *)to, .size = value}, NULL));
}
