/* Modules, the handles of kernels, and launches. Every image holds every kernel of kernels.c. */
#include "driver.h"

#include <string.h>

enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_Z = 64,
    MAX_GRID_YZ = 65535,
};

/* A handle is the address of a kernel's row, plus this. */
typedef enum {
    AS_FUNCTION,
    AS_KERNEL
} handle_kind;

static char the_module;

static const mock_kernel *kernel_of(const void *handle, handle_kind kind)
{
    for (const mock_kernel *kernel = mock_kernels; kernel->name; kernel++)
        if (handle == (const char *)kernel + kind)
            return kernel;
    return NULL;
}

static void *handle_of(const char *name, handle_kind kind)
{
    for (const mock_kernel *kernel = mock_kernels; kernel->name; kernel++)
        if (strcmp(kernel->name, name) == 0)
            return (char *)kernel + kind;
    return NULL;
}

static CUresult check_module(const void *module)
{
    return module == &the_module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(NEEDS_CONTEXT);
    *module = (CUmodule)&the_module;
    return image ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(NEEDS_CONTEXT);
    return check_module(module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    *function = handle_of(name, AS_FUNCTION);
    return *function ? check_module(module) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncLoad(CUfunction function)
{
    ENTER(NEEDS_CONTEXT);
    return kernel_of(function, AS_FUNCTION) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values,
                           unsigned count)
{
    (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
    ENTER(NEEDS_INIT);
    *library = (CUlibrary)&the_module;
    return image ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    ENTER(NEEDS_INIT);
    return check_module(library);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    ENTER(NEEDS_INIT);
    *kernel = handle_of(name, AS_KERNEL);
    return *kernel ? check_module(library) : CUDA_ERROR_NOT_FOUND;
}

static CUresult get_name(const mock_kernel *kernel, const char **name)
{
    ENTER(NEEDS_INIT);
    if (!kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    *name = kernel->name;
    return CUDA_SUCCESS;
}

static CUresult get_parameter(const mock_kernel *kernel, size_t index, size_t *offset, size_t *size)
{
    ENTER(NEEDS_INIT);
    if (!kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    if (index >= MOCK_MAX_PARAMETERS || kernel->parameters[index].size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = kernel->parameters[index].offset;
    if (size)
        *size = kernel->parameters[index].size;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    return get_name(kernel_of(function, AS_FUNCTION), name);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel)
{
    return get_name(kernel_of(kernel, AS_KERNEL), name);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    return get_parameter(kernel_of(function, AS_FUNCTION), index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size)
{
    return get_parameter(kernel_of(kernel, AS_KERNEL), index, offset, size);
}

static bool is_valid(const mock_geometry *geometry)
{
    const unsigned *grid = geometry->grid, *block = geometry->block;
    for (int i = 0; i < 3; i++)
        if (grid[i] == 0 || grid[i] > (i ? MAX_GRID_YZ : INT32_MAX) || block[i] == 0 ||
            block[i] > MAX_BLOCK_THREADS)
            return false;
    return block[2] <= MAX_BLOCK_Z && block[0] * block[1] * block[2] <= MAX_BLOCK_THREADS;
}

static size_t arguments_size(const mock_kernel *kernel)
{
    size_t size = 0;
    for (int i = 0; i < MOCK_MAX_PARAMETERS && kernel->parameters[i].size; i++)
        size = kernel->parameters[i].offset + kernel->parameters[i].size;
    return size;
}

/* Returns NULL unless `extra` holds a buffer of at least `needed` bytes. */
static const void *packed_arguments(void **extra, size_t needed)
{
    const void *buffer = NULL;
    size_t size = 0;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)extra[1];
    }
    return size >= needed ? buffer : NULL;
}

static void run_kernel(const mock_work *work)
{
    work->kernel->run(work->payload, &work->geometry);
}

static CUresult launch(CUfunction function, mock_geometry geometry, CUstream stream, void **parameters,
                       void **extra)
{
    ENTER(NEEDS_CONTEXT);
    const mock_kernel *kernel = kernel_of(function, AS_FUNCTION);
    if (!kernel)
        kernel = kernel_of(function, AS_KERNEL);
    if (!kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    size_t size = arguments_size(kernel);
    const void *packed = packed_arguments(extra, size);
    if (!is_valid(&geometry) || (parameters && extra) || (size && !parameters && !packed))
        return CUDA_ERROR_INVALID_VALUE;
    mock_work *work = mock_new_work(
        (mock_work){.run = run_kernel, .kernel = kernel, .geometry = geometry, .payload_size = size}, packed);
    for (int i = 0; parameters && i < MOCK_MAX_PARAMETERS && kernel->parameters[i].size; i++)
        memcpy(work->payload + kernel->parameters[i].offset, parameters[i], kernel->parameters[i].size);
    CUresult result = mock_submit(stream, work);
    return result ? result : mock_after_launch(mock_stream(stream));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra)
{
    (void)shared;
    mock_geometry geometry = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}};
    return launch(function, geometry, stream, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void **parameters)
{
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,
                          parameters, NULL);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    if (!config)
        return CUDA_ERROR_INVALID_VALUE;
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream,
                          parameters, extra);
}
