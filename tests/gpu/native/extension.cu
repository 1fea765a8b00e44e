/* Launchers for ctypes, which PyTorch's dispatcher never sees. They use the default stream, as PyTorch
 * does, and ignore errors, as many extensions do. */
#include "kernels.cu"

#include <cuda.h>
#include <cudaTypedefs.h>

/* Its arguments hold no plain pointer. */
KERNEL suite_mapped(const __grid_constant__ CUtensorMap, const __grid_constant__ CUtensorMap)
{
}

/* Marks the start and the end of a workload, among events and among CUPTI's records alike. */
KERNEL suite_fence(uint32_t *word)
{
    *word = 0;
}

template <typename Function> static Function driver_call(const char *name)
{
    void *found = nullptr;
    cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
    return (Function)found;
}

/* `data` holds 64 x 64 floats. */
static CUresult encode(CUtensorMap *map, void *data)
{
    const cuuint64_t shape[] = {64, 64}, strides[] = {64 * sizeof(float)};
    const cuuint32_t box[] = {16, 16}, steps[] = {1, 1};
    return driver_call<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled")(
        map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, data, shape, strides, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* One descriptor is encoded for `first`, and the other is then pointed at `second`. Returns 0 on success. */
extern "C" int launch_mapped(void *first, void *second)
{
    CUtensorMap maps[2];
    auto replace = driver_call<PFN_cuTensorMapReplaceAddress_v12000>("cuTensorMapReplaceAddress");
    if (!replace || encode(&maps[0], first) || encode(&maps[1], first) || replace(&maps[1], second))
        return -1;
    suite_mapped<<<1, 1>>>(maps[0], maps[1]);
    return cudaGetLastError();
}

/* Has memmove's arguments. */
extern "C" void launch_copy(uint4 *to, const uint4 *from, size_t size)
{
    suite_copy<<<4, 128>>>(to, from, size / sizeof *to);
}

extern "C" void launch_spin(const uint32_t *word)
{
    suite_spin<<<1, 1>>>(word);
}

extern "C" void launch_fence(uint32_t *word)
{
    suite_fence<<<1, 1>>>(word);
}
