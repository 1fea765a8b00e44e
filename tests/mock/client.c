#include "client.h"

#include <dlfcn.h>

typedef __typeof__(cuGetProcAddress) resolver;

static void *resolve(resolver *get, const char *name)
{
    void *function = NULL;
    get(name, &function, CUDA_VERSION, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    return function;
}

#define RESOLVE(name) ((__typeof__(name) *)resolve(get, #name))
#define SUCCEEDS(name, ...) (RESOLVE(name) && RESOLVE(name)(__VA_ARGS__) == CUDA_SUCCESS)

static bool enter_context(resolver *get)
{
    CUcontext context = NULL;
    if (!SUCCEEDS(cuInit, 0) || !SUCCEEDS(cuCtxGetCurrent, &context))
        return false;
    return context || (SUCCEEDS(cuDevicePrimaryCtxRetain, &context, 0) && SUCCEEDS(cuCtxSetCurrent, context));
}

bool mock_client_open(mock_client *client, const char *kernel)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    resolver *get = driver ? (resolver *)dlsym(driver, "cuGetProcAddress_v2") : NULL;
    if (get)
        get = RESOLVE(cuGetProcAddress);
    CUlibrary library = NULL;
    CUkernel handle = NULL;
    if (!get || !enter_context(get) ||
        !SUCCEEDS(cuLibraryLoadData, &library, "", NULL, NULL, 0, NULL, NULL, 0) ||
        !SUCCEEDS(cuLibraryGetKernel, &handle, library, kernel))
        return false;
    client->launch = RESOLVE(cuLaunchKernel);
    client->launch_ex = (__typeof__(cuLaunchKernelEx) *)dlsym(driver, "cuLaunchKernelEx");
    client->kernel = (CUfunction)handle;
    return client->launch && client->launch_ex;
}
