/* Where buffers begin and end, and which are fresh. */
#include "device/device.h"
#include "probe/work.h"

#include <stdlib.h>

static bool tracks_memory(void)
{
    static _Atomic int tracks = -1;
    if (tracks < 0)
        tracks = getenv(ST_ENV_EVENTS) != NULL;
    return tracks;
}

/* In PyTorch it is the allocator that asks, for a segment, and operators stand for its blocks. */
static CUresult note_fresh(const st_hook *hook, CUresult result, const CUdeviceptr *address, size_t size,
                           CUstream stream)
{
    st_work work = st_work_on(hook, stream);
    if (result != CUDA_SUCCESS || !(work.wishes & ST_PROBE_EVENTS) || !steptrace_private_is_native())
        return result;
    st_work_begin(&work, STEPTRACE_COPY, hook->base);
    if (steptrace_fill() >= 0)
        st_device_fill((void *)*address, steptrace_fill(), size, work.stream);
    st_tensor range = {(void *)*address, 1, 1, (int64_t[]){(int64_t)size, 1}};
    steptrace_private_operand(work.entry, "result", STEPTRACE_WRITE, NULL, &range);
    work.flags = STEPTRACE_UNWRITTEN;
    st_work_end(&work, result);
    return result;
}

ST_DRIVER_CALL(MemAlloc, _v2, 3020, ST_NEXT_ABI, (CUdeviceptr * address, size_t size), (address, size))
{
    return note_fresh(hook, real(address, size), address, size, NULL);
}

ST_STREAM_CALL(MemAllocAsync, , _ptsz, 11020, ST_NEXT_ABI,
               (CUdeviceptr * address, size_t size, CUstream stream), (address, size, stream))
{
    return note_fresh(hook, real(address, size, stream), address, size, stream);
}

ST_STREAM_CALL(MemAllocFromPoolAsync, , _ptsz, 11020, ST_NEXT_ABI,
               (CUdeviceptr * address, size_t size, CUmemoryPool pool, CUstream stream),
               (address, size, pool, stream))
{
    return note_fresh(hook, real(address, size, pool, stream), address, size, stream);
}

/* A stale address among a kernel's arguments must not lead to memory that is gone. */
static void note_freed(CUdeviceptr address)
{
    uintptr_t start = 0;
    size_t size = 0;
    if (tracks_memory() && address && st_device_find_allocation(address, &start, &size))
        steptrace_private_freed(start, size);
}

ST_DRIVER_CALL(MemFree, _v2, 3020, ST_NEXT_ABI, (CUdeviceptr address), (address))
{
    note_freed(address);
    return real(address);
}

ST_STREAM_CALL(MemFreeAsync, , _ptsz, 11020, ST_NEXT_ABI, (CUdeviceptr address, CUstream stream),
               (address, stream))
{
    note_freed(address);
    return real(address, stream);
}

ST_DRIVER_CALL(MemUnmap, , 10020, ST_NEXT_ABI, (CUdeviceptr address, size_t size), (address, size))
{
    if (tracks_memory())
        steptrace_private_freed(address, size);
    return real(address, size);
}

/* c10::reportMemoryUsageToProfiler, which PyTorch's CUDA allocator calls for every block, with a negative
 * size when it is freed. The driver knows only the segments from which blocks are cut. */
typedef struct {
    int8_t type, index;
} torch_device;

enum {
    TORCH_CUDA = 1
};

ST_LIBRARY_HOOK(report, void, (void *, int64_t, size_t, size_t, torch_device),
                "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

void wrap_report(void *address, int64_t size, size_t allocated, size_t reserved, torch_device device)
{
    if (device.type == TORCH_CUDA && size > 0 && tracks_memory())
        steptrace_private_block((uintptr_t)address, (size_t)size);
    else if (device.type == TORCH_CUDA && size < 0 && tracks_memory())
        steptrace_private_freed((uintptr_t)address, (size_t)-size);
    __typeof__(wrap_report) *real = (__typeof__(wrap_report) *)st_hook_real(&hook_report);
    if (real)
        real(address, size, allocated, reserved, device);
}

/* So that a check on hardware can compare them with PyTorch's own list. */
ST_EXPORT size_t steptrace_probe_blocks(uint64_t (*ranges)[2], size_t capacity)
{
    return steptrace_private_blocks(ranges, capacity);
}
