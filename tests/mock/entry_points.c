/* The per-thread forms of entry points, and cuGetProcAddress. */
#include "driver.h"

#include <string.h>

static CUstream own(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* The second macro sees a name after cuda.h has given it its version. */
#define PTSZ(name) PTSZ_OF(name)
#define PTSZ_OF(name) name##_ptsz

#define PER_THREAD(name, parameters, ...) \
    CUresult PTSZ(name) parameters \
    { \
        return name(__VA_ARGS__); \
    }

#define GEOMETRY unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared

// clang-format off
PER_THREAD(cuLaunchKernel, (CUfunction f, GEOMETRY, CUstream s, void **parameters, void **extra),
           f, gx, gy, gz, bx, by, bz, shared, own(s), parameters, extra)
PER_THREAD(cuLaunchCooperativeKernel, (CUfunction f, GEOMETRY, CUstream s, void **parameters),
           f, gx, gy, gz, bx, by, bz, shared, own(s), parameters)
PER_THREAD(cuGraphLaunch, (CUgraphExec graph, CUstream s), graph, own(s))
PER_THREAD(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s), to, from, n, own(s))
PER_THREAD(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t n, CUstream s), to, from, n, own(s))
PER_THREAD(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t n, CUstream s), to, from, n, own(s))
PER_THREAD(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s), to, from, n, own(s))
PER_THREAD(cuMemsetD8Async, (CUdeviceptr to, unsigned char x, size_t n, CUstream s), to, x, n, own(s))
PER_THREAD(cuMemsetD16Async, (CUdeviceptr to, unsigned short x, size_t n, CUstream s), to, x, n, own(s))
PER_THREAD(cuMemsetD32Async, (CUdeviceptr to, unsigned x, size_t n, CUstream s), to, x, n, own(s))
PER_THREAD(cuMemAllocAsync, (CUdeviceptr *address, size_t n, CUstream s), address, n, own(s))
PER_THREAD(cuMemFreeAsync, (CUdeviceptr address, CUstream s), address, own(s))
PER_THREAD(cuStreamSynchronize, (CUstream s), own(s))
PER_THREAD(cuStreamQuery, (CUstream s), own(s))
PER_THREAD(cuStreamWaitEvent, (CUstream s, CUevent event, unsigned flags), own(s), event, flags)
PER_THREAD(cuStreamWriteValue32, (CUstream s, CUdeviceptr to, uint32_t x, unsigned f), own(s), to, x, f)
PER_THREAD(cuStreamIsCapturing, (CUstream s, CUstreamCaptureStatus *status), own(s), status)
PER_THREAD(cuStreamBeginCapture, (CUstream s, CUstreamCaptureMode mode), own(s), mode)
PER_THREAD(cuStreamEndCapture, (CUstream s, CUgraph *graph), own(s), graph)
PER_THREAD(cuEventRecord, (CUevent event, CUstream s), event, own(s))
// clang-format on

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction f, void **parameters, void **extra)
{
    if (!config)
        return CUDA_ERROR_INVALID_VALUE;
    CUlaunchConfig changed = *config;
    changed.hStream = own(config->hStream);
    return cuLaunchKernelEx(&changed, f, parameters, extra);
}

/* The signatures before CUDA 12, which the driver still hands out under these base names. */
static CUresult get_proc_address_v1(const char *name, void **function, int version, cuuint64_t flags)
{
    return cuGetProcAddress(name, function, version, flags, NULL);
}

static CUresult graph_instantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *node, char *log,
                                     size_t size)
{
    (void)node, (void)log, (void)size;
    return cuGraphInstantiate(executable, graph, 0);
}

#define SINCE(version, name, function) \
    { \
#name, version, (void *)(function), (void *)(function) \
    }
#define PLAIN(name) \
    { \
#name, 0, (void *)(name), (void *)(name) \
    }
#define STREAMED(name) \
    { \
#name, 0, (void *)(name), (void *)PTSZ(name) \
    }

/* Of the rows with one name, the last that is old enough counts. */
static const struct {
    const char *name;
    int since;
    void *legacy, *per_thread;
} entry_points[] = {
    // clang-format off
    PLAIN(cuInit), PLAIN(cuDriverGetVersion), PLAIN(cuGetErrorName), PLAIN(cuGetErrorString),
    SINCE(11030, cuGetProcAddress, get_proc_address_v1), SINCE(12000, cuGetProcAddress, cuGetProcAddress_v2),

    PLAIN(cuDeviceGet), PLAIN(cuDeviceGetCount), PLAIN(cuDeviceGetName), PLAIN(cuDeviceGetAttribute),
    PLAIN(cuDevicePrimaryCtxRetain), PLAIN(cuDevicePrimaryCtxRelease),
    PLAIN(cuCtxGetCurrent), PLAIN(cuCtxSetCurrent), PLAIN(cuCtxPushCurrent), PLAIN(cuCtxPopCurrent),
    PLAIN(cuCtxGetDevice), SINCE(13000, cuCtxGetDevice, cuCtxGetDevice_v2), PLAIN(cuCtxGetId),
    PLAIN(cuCtxSynchronize), SINCE(13000, cuCtxSynchronize, cuCtxSynchronize_v2),

    PLAIN(cuModuleLoadData), PLAIN(cuModuleGetFunction), PLAIN(cuModuleUnload), PLAIN(cuFuncLoad),
    PLAIN(cuLibraryLoadData), PLAIN(cuLibraryGetKernel), PLAIN(cuLibraryUnload),
    SINCE(12030, cuFuncGetName, cuFuncGetName), SINCE(12040, cuFuncGetParamInfo, cuFuncGetParamInfo),
    SINCE(12030, cuKernelGetName, cuKernelGetName), SINCE(12040, cuKernelGetParamInfo, cuKernelGetParamInfo),
    STREAMED(cuLaunchKernel), STREAMED(cuLaunchKernelEx), STREAMED(cuLaunchCooperativeKernel),

    PLAIN(cuMemAlloc), PLAIN(cuMemFree), STREAMED(cuMemAllocAsync), STREAMED(cuMemFreeAsync),
    PLAIN(cuMemGetAddressRange), PLAIN(cuMemHostAlloc), PLAIN(cuMemFreeHost), PLAIN(cuMemHostRegister),
    PLAIN(cuPointerGetAttribute),
    PLAIN(cuMemHostUnregister), PLAIN(cuMemHostGetDevicePointer), PLAIN(cuTensorMapEncodeTiled),

    PLAIN(cuMemcpy), PLAIN(cuMemcpyHtoD), PLAIN(cuMemcpyDtoH), PLAIN(cuMemcpyDtoD), STREAMED(cuMemcpyAsync),
    STREAMED(cuMemcpyHtoDAsync), STREAMED(cuMemcpyDtoHAsync), STREAMED(cuMemcpyDtoDAsync),
    PLAIN(cuMemsetD8), PLAIN(cuMemsetD16), PLAIN(cuMemsetD32),
    STREAMED(cuMemsetD8Async), STREAMED(cuMemsetD16Async), STREAMED(cuMemsetD32Async),

    PLAIN(cuStreamCreate), PLAIN(cuStreamDestroy), STREAMED(cuStreamSynchronize), STREAMED(cuStreamQuery),
    STREAMED(cuStreamWaitEvent), STREAMED(cuStreamWriteValue32), STREAMED(cuEventRecord),
    PLAIN(cuEventCreate), PLAIN(cuEventDestroy), PLAIN(cuEventSynchronize), PLAIN(cuEventQuery),

    STREAMED(cuStreamIsCapturing), STREAMED(cuStreamBeginCapture), STREAMED(cuStreamEndCapture),
    PLAIN(cuThreadExchangeStreamCaptureMode), SINCE(11000, cuGraphInstantiate, graph_instantiate_v2),
    PLAIN(cuGraphInstantiateWithFlags), STREAMED(cuGraphLaunch), PLAIN(cuGraphDestroy),
    PLAIN(cuGraphExecDestroy),
    // clang-format on
};

/* As cuda.h describes it, a name that is not found is no error. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    ENTER(NEEDS_NOTHING);
    if (!name || !function || version > MOCK_DRIVER_VERSION)
        return CUDA_ERROR_INVALID_VALUE;
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    CUdriverProcAddressQueryResult missing = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *function = NULL;
    for (size_t i = 0; i < sizeof entry_points / sizeof *entry_points; i++) {
        if (strcmp(entry_points[i].name, name) != 0)
            continue;
        missing = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (entry_points[i].since <= version)
            *function = per_thread ? entry_points[i].per_thread : entry_points[i].legacy;
    }
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
    return CUDA_SUCCESS;
}
