/* The lock, the one device and its context, and errors. */
#include "driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_PUSHED = 16
};

static struct CUctx_st {
    int unused;
} primary;

CUresult mock_sticky_error;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t device_released = PTHREAD_COND_INITIALIZER;
static bool initialised, device_busy;
static _Thread_local CUcontext current, pushed[MAX_PUSHED];
static _Thread_local int pushed_count;

CUresult mock_enter(mock_need need)
{
    pthread_mutex_lock(&lock);
    if (mock_sticky_error)
        return mock_sticky_error;
    if (need != NEEDS_NOTHING && !initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    return need == NEEDS_CONTEXT && !current ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

void mock_leave(const CUresult *refusal)
{
    (void)refusal;
    pthread_mutex_unlock(&lock);
}

void mock_occupy_device(void)
{
    device_busy = true;
    pthread_mutex_unlock(&lock);
}

void mock_release_device(void)
{
    pthread_mutex_lock(&lock);
    device_busy = false;
    pthread_cond_broadcast(&device_released);
}

bool mock_await_device(void)
{
    bool was_busy = device_busy;
    while (device_busy)
        pthread_cond_wait(&device_released, &lock);
    return was_busy;
}

void mock_nap(unsigned microseconds)
{
    pthread_mutex_unlock(&lock);
    usleep(microseconds);
    pthread_mutex_lock(&lock);
}

void mock_report(const char *format, ...)
{
    const char *path = getenv("MOCK_CUDA_REPORT");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

void *mock_new(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

CUresult cuInit(unsigned flags)
{
    ENTER(NEEDS_NOTHING);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(NEEDS_NOTHING);
    *version = MOCK_DRIVER_VERSION;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device)
{
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    *device = 0;
    return check_device(ordinal);
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER(NEEDS_INIT);
    snprintf(name, size, "Mock device");
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 4,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
        [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
    };
    ENTER(NEEDS_INIT);
    if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    *value = values[attribute];
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(NEEDS_INIT);
    *context = &primary;
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER(NEEDS_INIT);
    return check_device(device);
}

/* It works after a sticky error. */
CUresult cuCtxGetCurrent(CUcontext *context)
{
    CUresult refusal = mock_enter(NEEDS_INIT);
    mock_leave(&refusal);
    *context = current;
    return refusal == CUDA_ERROR_NOT_INITIALIZED ? refusal : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(NEEDS_INIT);
    if (context && context != &primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(NEEDS_INIT);
    if (context != &primary || pushed_count == MAX_PUSHED)
        return CUDA_ERROR_INVALID_CONTEXT;
    pushed[pushed_count++] = current;
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    ENTER(NEEDS_CONTEXT);
    if (context)
        *context = current;
    current = pushed_count ? pushed[--pushed_count] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
    ENTER(context ? NEEDS_INIT : NEEDS_CONTEXT);
    *device = 0;
    return context && context != &primary ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    ENTER(context ? NEEDS_INIT : NEEDS_CONTEXT);
    *id = 1;
    return context && context != &primary ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    ENTER(context ? NEEDS_INIT : NEEDS_CONTEXT);
    if (context && context != &primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    mock_report("block cuCtxSynchronize\n");
    bool capturing = false;
    for (CUstream stream = &mock_legacy_stream; stream; stream = stream->next)
        if (stream->capture)
            capturing = stream->capture->invalid = true;
    return capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : mock_run_everything();
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

#define ERROR(name, text) \
    { \
        CUDA_##name, "CUDA_" #name, text \
    }
static const struct {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ERROR(SUCCESS, "no error"),
    ERROR(ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR(ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(ERROR_NOT_READY, "device not ready"),
    ERROR(ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(ERROR_ASSERT, "device-side assert triggered"),
    ERROR(ERROR_HOST_MEMORY_ALREADY_REGISTERED,
          "part or all of the requested memory range is already mapped"),
    ERROR(ERROR_HOST_MEMORY_NOT_REGISTERED, "pointer does not correspond to a registered memory region"),
    ERROR(ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR(ERROR_CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"),
};

static CUresult describe(CUresult code, bool as_name, const char **text)
{
    *text = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            *text = as_name ? errors[i].name : errors[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    return describe(code, true, name);
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    return describe(code, false, text);
}
