#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__asm__(".pushsection .rodata\n.balign 16\n.globl suite_fatbin\n.hidden suite_fatbin\n"
        "suite_fatbin: .incbin \"" SUITE_FATBIN "\"\n.popsection");

static CUmodule module;

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

void check_result(CUresult result, const char *call)
{
    const char *name = NULL;
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    fail("%s: %s (%d)", call, name ? name : "an unknown error", (int)result);
}

void print_figure(const char *name, double value)
{
    printf("= %s %.9g\n", name, value);
    fflush(stdout);
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

CUstream open_device(void)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    CUstream stream = NULL;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, suite_fatbin));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUfunction kernel_named(const char *name)
{
    CUfunction kernel = NULL;
    CHECK(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

CUdeviceptr allocate(size_t size)
{
    CUdeviceptr memory = 0;
    CHECK(cuMemAlloc(&memory, size));
    return memory;
}

CUresult launch_single(CUfunction kernel, CUstream stream, CUdeviceptr word)
{
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word}, NULL);
}

void launch_wide(const char *name, CUstream stream, void **arguments)
{
    CHECK(cuLaunchKernel(kernel_named(name), 16384, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
}

void fill(CUstream stream, CUdeviceptr words, uint64_t size, uint64_t seed, uint64_t mask)
{
    uint64_t count = size / sizeof(uint64_t);
    launch_wide("suite_fill", stream, (void *[]){&words, &count, &seed, &mask});
}
