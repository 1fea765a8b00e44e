#include "device/driver.h"

#include "base/array.h"
#include "device/device.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

#define SPELLED(name) #name

st_dlsym_function *st_libc_dlsym(void)
{
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    static void *_Atomic found;
    for (size_t i = 0; !found && i < ST_COUNT(versions); i++)
        found = dlvsym(RTLD_DEFAULT, "dlsym", versions[i]);
    return (st_dlsym_function *)found;
}

static int count_loads(struct dl_phdr_info *first, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = first->dlpi_adds;
    return 1;
}

/* A miss searches the disk, so it holds until the job loads another library. */
static void *find_driver(void)
{
    static atomic_ullong missed_at;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    void *library = loads == missed_at ? NULL : dlopen(ST_DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        missed_at = loads;
    return library;
}

static bool load(st_driver *driver)
{
    void *library = find_driver();
    if (!library)
        return false;
    bool whole = true;
#define LOAD(name) driver->name = (__typeof__(name) *)st_libc_dlsym()(library, SPELLED(name));
#define CHECK(name) whole &= driver->name != NULL;
    ST_REQUIRED_CALLS(LOAD)
    ST_OPTIONAL_CALLS(LOAD)
    ST_REQUIRED_CALLS(CHECK)
    return whole;
}

const st_driver *st_driver_get(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static st_driver driver;
    static atomic_bool loaded;
    st_driver found;
    /* The loader is called without the lock, since a library's constructor may get here. */
    if (!loaded && load(&found)) {
        pthread_mutex_lock(&lock);
        if (!loaded)
            driver = found;
        loaded = true;
        pthread_mutex_unlock(&lock);
    }
    return loaded ? &driver : NULL;
}

const char *st_driver_error_name(CUresult result)
{
    const char *name = NULL;
    st_driver_get()->cuGetErrorName(result, &name);
    return name ? name : "an unknown CUDA error";
}

bool st_driver_is_fault(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_ECC_UNCORRECTABLE ||
           result == CUDA_ERROR_NVLINK_UNCORRECTABLE || result == CUDA_ERROR_CONTAINED ||
           result == CUDA_ERROR_TENSOR_MEMORY_LEAK ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

bool st_device_is_present(void)
{
    const st_driver *driver = st_driver_get();
    CUcontext context = NULL;
    return driver && driver->cuCtxGetCurrent(&context) == CUDA_SUCCESS && context;
}

bool st_device_is_capturing(void *stream)
{
    const st_driver *driver = st_driver_get();
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return driver && (driver->cuStreamIsCapturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
                      status != CU_STREAM_CAPTURE_STATUS_NONE);
}

bool st_device_find_allocation(uintptr_t address, uintptr_t *start, size_t *size)
{
    const st_driver *driver = st_driver_get();
    CUdeviceptr base = 0;
    bool found = driver && driver->cuMemGetAddressRange(&base, size, address) == CUDA_SUCCESS;
    *start = base;
    return found;
}

void st_device_fill(void *device, int byte, size_t size, void *stream)
{
    if (st_driver_get())
        st_driver_get()->cuMemsetD8Async((CUdeviceptr)device, (unsigned char)byte, size, stream);
}

void st_device_wait(void *stream)
{
    if (st_driver_get())
        st_driver_get()->cuStreamSynchronize(stream);
}

bool st_device_synchronise(void)
{
    return st_driver_get() && st_driver_get()->cuCtxSynchronize() == CUDA_SUCCESS;
}

bool st_device_read(void *host, const void *device, size_t size)
{
    return st_device_synchronise() &&
           st_driver_get()->cuMemcpyDtoH(host, (CUdeviceptr)device, size) == CUDA_SUCCESS;
}

bool st_device_write(void *device, const void *host, size_t size)
{
    /* A copy from pageable memory may return before the device has it. */
    return st_device_synchronise() &&
           st_driver_get()->cuMemcpyHtoD((CUdeviceptr)device, host, size) == CUDA_SUCCESS &&
           st_device_synchronise();
}

uint64_t st_device_context_id(void)
{
    const st_driver *driver = st_driver_get();
    unsigned long long id = 0;
    if (driver && driver->cuCtxGetId)
        driver->cuCtxGetId(NULL, &id);
    return id;
}

bool st_device_pin(void *memory, size_t size)
{
    const st_driver *driver = st_driver_get();
    if (!driver)
        return false;
    /* Otherwise this would break a capture that another thread has under way. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver->cuThreadExchangeStreamCaptureMode(&mode);
    CUdeviceptr address = 0;
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    if (driver->cuMemHostRegister(memory, size, flags) == CUDA_SUCCESS &&
        (driver->cuMemHostGetDevicePointer(&address, memory, 0) != CUDA_SUCCESS ||
         address != (CUdeviceptr)memory))
        driver->cuMemHostUnregister(memory);
    driver->cuThreadExchangeStreamCaptureMode(&mode);
    return address == (CUdeviceptr)memory;
}

void st_device_unpin(void *memory)
{
    st_driver_get()->cuMemHostUnregister(memory);
}
