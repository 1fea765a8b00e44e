#include "device/checkup.h"

#include "base/files.h"
#include "device/coverage.h"
#include "device/device.h"
#include "device/driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ADD(checks, name, health, ...) ST_ADD(*(checks), ((st_check){name, health, st_format(__VA_ARGS__)}))

enum {
    SAMPLE_SIZE = 300001,
    PAGE = 4096
};

static void *open_library(const char *soname, const char *prefix)
{
    void *library = dlopen(soname, RTLD_LAZY);
    st_path pattern;
    glob_t found;
    if (library || !st_path_set(pattern, "%s/lib/python3*/site-packages/nvidia/*/lib/%s", prefix, soname) ||
        glob(pattern, 0, NULL, &found) != 0)
        return library;
    library = dlopen(found.gl_pathv[0], RTLD_LAZY);
    globfree(&found);
    return library;
}

static void check_hooks(st_checks *checks, const char *name, void *library, st_coverage_function *coverage,
                        const char *prefix)
{
    struct link_map *map = NULL;
    dlinfo(library, RTLD_DI_LINKMAP, &map);
    st_coverage found = coverage(library, prefix);
    ADD(checks, name, found.present ? ST_WORKS : ST_BROKEN,
        "%s; it has %zu of the %zu calls that the probe wraps", map->l_name, found.present, found.wrapped);
}

static void check_libraries(st_checks *checks, st_coverage_function *coverage, const char *prefix)
{
    static const char *const libraries[][4] = {
        {"cuBLASLt", "libcublasLt.so.13", "libcublasLt.so.12", "cublasLt*"},
        {"cuBLAS", "libcublas.so.13", "libcublas.so.12", "cublas!(Lt*)"},
        {"NCCL", "libnccl.so.2", "libnccl.so", "nccl*"},
    };
    for (size_t i = 0; i < ST_COUNT(libraries); i++) {
        void *library = open_library(libraries[i][1], prefix);
        library = library ? library : open_library(libraries[i][2], prefix);
        if (library)
            check_hooks(checks, libraries[i][0], library, coverage, libraries[i][3]);
        else
            ADD(checks, libraries[i][0], ST_ABSENT,
                "not found here; a copy that the job loads is still wrapped");
    }
}

static bool check_driver(st_checks *checks, st_coverage_function *coverage)
{
    void *library = dlopen(ST_DRIVER_LIBRARY, RTLD_NOW);
    if (!library) {
        ADD(checks, "driver", ST_ABSENT, "%s. Jobs on the CPU do not need it", dlerror());
        return false;
    }
    check_hooks(checks, "driver", library, coverage, "cu[A-Z]*");
    const st_driver *driver = st_driver_get();
    if (!driver) {
        ADD(checks, "GPU", ST_BROKEN, "the driver is too old. Next: install one for CUDA 13");
        return false;
    }
    int version = 0;
    int count = 0;
    CUdevice device = 0;
    CUcontext context = NULL;
    char name[256] = "";
    CUresult result = driver->cuInit(0);
    result = result ? result : driver->cuDriverGetVersion(&version);
    result = result ? result : driver->cuDeviceGetCount(&count);
    result = result ? result : driver->cuDeviceGet(&device, 0);
    result = result ? result : driver->cuDeviceGetName(name, sizeof name, device);
    result = result ? result : driver->cuDevicePrimaryCtxRetain(&context, device);
    result = result ? result : driver->cuCtxPushCurrent(context);
    if (result)
        ADD(checks, "GPU",
            result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY ? ST_ABSENT : ST_BROKEN,
            "the driver answers %s (%d)", st_driver_error_name(result), (int)result);
    else
        ADD(checks, "GPU", ST_WORKS, "%d, the first a %s; driver for CUDA %d.%d", count, name, version / 1000,
            version % 1000 / 10);
    return !result;
}

/* NULL if the kernel agrees with the CPU. */
static const char *try_digest(const st_driver *driver)
{
    static char bytes[SAMPLE_SIZE];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i * i % 251);
    CUdeviceptr memory = 0;
    if (driver->cuMemAlloc(&memory, sizeof bytes) != CUDA_SUCCESS ||
        !st_device_write((void *)memory, bytes, sizeof bytes))
        return "cannot allocate or fill device memory";
    st_batch_item item = {.tensor = {(void *)(memory + 1), 1, 1, (int64_t[]){SAMPLE_SIZE - 1, 1}}};
    st_batch *batch =
        st_batch_takes(st_batch_device(), &item.tensor) ? st_batch_launch(&item, 1, NULL) : NULL;
    const char *trouble = NULL;
    if (!batch || !st_batch_wait(batch))
        trouble = "it needs compute capability 8.0, a driver for CUDA 13 and mapped host memory; tensors are "
                  "copied to the host instead, which synchronises";
    else if (!st_digest_equal(st_batch_summary(batch, 0).digest, st_digest_bytes(bytes + 1, SAMPLE_SIZE - 1)))
        trouble = "its result differs from the CPU's";
    st_batch_free(batch);
    driver->cuMemFree(memory);
    return trouble;
}

static void check_device(st_checks *checks, const st_driver *driver)
{
    const char *trouble = try_digest(driver);
    ADD(checks, "digest kernel", trouble ? ST_BROKEN : ST_WORKS, "%s", trouble ? trouble : "matches the CPU");
    void *shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool pinned = shared != MAP_FAILED && st_device_pin(shared, PAGE);
    ADD(checks, "pinned shared memory", pinned ? ST_WORKS : ST_BROKEN, "%s",
        pinned ? "snapshots overlap the step, and --launch-ring works"
               : "cannot be mapped: snapshots synchronise, and --launch-ring sees no progress");
    bool named = driver->cuFuncGetName && driver->cuFuncGetParamInfo;
    ADD(checks, "kernel names", named ? ST_WORKS : ST_BROKEN, "%s",
        named ? "the driver tells names and arguments" : "need a driver for CUDA 12.4 or later");
}

void st_device_check(st_checks *checks, const char *probe, const char *prefix)
{
    void *loaded = dlopen(*probe ? probe : "libsteptrace_probe.so", RTLD_NOW);
    st_coverage_function *coverage = loaded ? (st_coverage_function *)dlsym(loaded, ST_COVERAGE_NAME) : NULL;
    if (!coverage) {
        ADD(checks, "probe", ST_BROKEN, "%s. Next: install steptrace again", dlerror());
        return;
    }
    ADD(checks, "probe", ST_WORKS, "%s", probe);
    if (check_driver(checks, coverage))
        check_device(checks, st_driver_get());
    check_libraries(checks, coverage, prefix);
    ADD(checks, "never observed", ST_ABSENT,
        "kernels inside a CUDA graph, launches from the device or through the driver's private tables, "
        "and the status of a cuBLAS that is linked statically");
}
