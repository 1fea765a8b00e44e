/* Device allocations and pinned host memory. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    JUNK = 0xa5 /* as a float32, a tiny negative number */
};

typedef enum {
    DEVICE,
    HOST_ALLOCATED,
    HOST_REGISTERED
} region_kind;

typedef struct region {
    struct region *next;
    char *base;
    size_t size;
    region_kind kind;
} region;

static region *regions;

/* The link to a region that overlaps the range, or the NULL that ends the list. */
static region **find(const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)address;
    region **link = &regions;
    while (*link &&
           (start + size <= (uintptr_t)(*link)->base || start >= (uintptr_t)(*link)->base + (*link)->size))
        link = &(*link)->next;
    return link;
}

bool mock_is_device_memory(const void *address)
{
    const region *found = *find(address, 1);
    return found && found->kind == DEVICE;
}

bool mock_is_pinned(const void *address)
{
    const region *found = *find(address, 1);
    return found && found->kind != DEVICE;
}

static void add(void *base, size_t size, region_kind kind)
{
    region *added = mock_new(sizeof *added);
    *added = (region){regions, base, size, kind};
    regions = added;
}

/* Returns the size of the region that began at `base`, or 0 if there was none. */
static size_t forget(const void *base, region_kind kind)
{
    region **link = find(base, 1), *found = *link;
    if (!found || found->base != base || found->kind != kind)
        return 0;
    size_t size = found->size;
    *link = found->next;
    free(found);
    return size;
}

static CUresult allocate(void **base, size_t size, region_kind kind)
{
    if (size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *base = memset(mapped, JUNK, size);
    add(mapped, size, kind);
    return CUDA_SUCCESS;
}

static CUresult allocate_on_device(CUdeviceptr *address, size_t size)
{
    void *base = NULL;
    CUresult result = allocate(&base, size, DEVICE);
    *address = (CUdeviceptr)base;
    return result;
}

/* Queued work may still use the region, so all of it runs first. */
static CUresult release(void *base, region_kind kind, const char *call)
{
    mock_report("block %s\n", call);
    CUresult result = mock_unsafe_call();
    if (result || mock_run_everything())
        return result ? result : mock_sticky_error;
    size_t size = forget(base, kind);
    if (size == 0)
        return kind == HOST_REGISTERED ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE;
    if (kind != HOST_REGISTERED)
        munmap(base, size);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    CUresult result = mock_unsafe_call();
    return result ? result : allocate_on_device(address, size);
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    return address ? release((void *)address, DEVICE, "cuMemFree") : CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    return mock_stream(stream) ? allocate_on_device(address, size) : CUDA_ERROR_INVALID_HANDLE;
}

static void run_unmap(const mock_work *work)
{
    munmap(work->to, work->size);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    ENTER(NEEDS_CONTEXT);
    CUstream stream = mock_stream(handle);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
        return CUDA_SUCCESS; /* each launch of the graph uses the memory again */
    mock_work unmap = {.run = run_unmap, .to = (char *)address, .size = forget((void *)address, DEVICE)};
    return unmap.size ? mock_submit(handle, mock_new_work(unmap, NULL)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    const region *found = *find((void *)address, 1);
    if (!found || found->kind != DEVICE)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = (CUdeviceptr)found->base;
    if (size)
        *size = found->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    if (!address || attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)answer = getenv("MOCK_CUDA_ELSEWHERE") != NULL;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **base, size_t size, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    CUresult result = mock_unsafe_call();
    return result ? result : allocate(base, size, HOST_ALLOCATED);
}

CUresult cuMemFreeHost(void *base)
{
    ENTER(NEEDS_CONTEXT);
    return release(base, HOST_ALLOCATED, "cuMemFreeHost");
}

CUresult cuMemHostRegister(void *base, size_t size, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    if (!base || size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = *find(base, size) ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : mock_unsafe_call();
    if (result == CUDA_SUCCESS)
        add(base, size, HOST_REGISTERED);
    return result;
}

CUresult cuMemHostUnregister(void *base)
{
    ENTER(NEEDS_CONTEXT);
    return release(base, HOST_REGISTERED, "cuMemHostUnregister");
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    if (flags || !mock_is_pinned(host))
        return CUDA_ERROR_INVALID_VALUE;
    *address = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

/* The address is scrambled, so that a scan of a kernel's arguments cannot find it. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill)
{
    ENTER(NEEDS_CONTEXT);
    if (!map || rank < 1 || rank > 5 || (uintptr_t)address % 16 || !shape || !box || !element_strides)
        return CUDA_ERROR_INVALID_VALUE;
    *map = (CUtensorMap){
        {(uintptr_t)address * 0x9e3779b97f4a7c15U, type, rank, interleave, swizzle, promotion, fill}};
    for (cuuint32_t i = 0; i < rank; i++)
        map->opaque[7 + i] = shape[i] ^ (uint64_t)box[i] << 56 ^ (i && strides ? strides[i - 1] << 24 : 0);
    return CUDA_SUCCESS;
}
