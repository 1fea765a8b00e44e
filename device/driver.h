/* The driver's own entry points, behind the probe's back. */
#ifndef ST_DRIVER_H
#define ST_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

// clang-format off
/* cuda.h maps these names to their present versions, here and wherever they are used. */
#define ST_REQUIRED_CALLS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) \
    X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
    X(cuCtxSynchronize) X(cuCtxGetDevice) X(cuPointerGetAttribute) X(cuGetErrorName) X(cuGetErrorString) \
    X(cuModuleLoadData) X(cuModuleGetFunction) X(cuLaunchKernel) X(cuMemAlloc) X(cuMemFree) \
    X(cuMemGetAddressRange) X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) \
    X(cuMemcpyHtoD) X(cuMemcpyDtoH) X(cuMemcpyDtoHAsync) X(cuMemsetD8Async) X(cuStreamCreate) \
    X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamWriteValue32) \
    X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode) X(cuEventCreate) X(cuEventRecord)

/* NULL in drivers before 12.4. */
#define ST_OPTIONAL_CALLS(X) \
    X(cuCtxGetId) X(cuFuncLoad) X(cuFuncGetName) X(cuKernelGetName) X(cuFuncGetParamInfo) \
    X(cuKernelGetParamInfo)
// clang-format on

#define ST_DECLARE_CALL(name) __typeof__(name) *(name);
typedef struct {
    ST_REQUIRED_CALLS(ST_DECLARE_CALL)
    ST_OPTIONAL_CALLS(ST_DECLARE_CALL)
} st_driver;

#define ST_DRIVER_LIBRARY "libcuda.so.1"

/* NULL until something has loaded a driver that has all the required calls. */
const st_driver *st_driver_get(void);

const char *st_driver_error_name(CUresult result);

/* Whether an error stays with the context, so that every later call fails too. */
bool st_driver_is_fault(CUresult result);

typedef void *st_dlsym_function(void *library, const char *name);

/* libc's own, whatever is preloaded. */
st_dlsym_function *st_libc_dlsym(void);

#endif
