/* Launches of kernels, graphs and host functions. */
#include "probe/kernels.h"
#include "probe/work.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    CUfunction function;
    st_ring_launch geometry;
    unsigned shared_bytes;
    CUstream stream;
    void **arguments, **extra;
} launch;

static void describe(const st_work *work, const launch *call, const st_kernel *kernel,
                     const st_pointers *pointers)
{
    const uint32_t *grid = call->geometry.grid;
    const uint32_t *block = call->geometry.block;
    char *detail = NULL;
    if (asprintf(&detail,
                 "{\"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared_bytes\": %u, "
                 "\"alignment\": [%s], \"pointers\": %zu, "
                 "\"symbol\": \"%.*s\"}",
                 grid[0], grid[1], grid[2], block[0], block[1], block[2], call->shared_bytes,
                 pointers->alignments, pointers->count, (int)strcspn(kernel->symbol, "\"\\"),
                 kernel->symbol) < 0)
        return;
    steptrace_private_describe(work->entry, detail);
    free(detail);
}

static st_work start_kernel(const st_hook *hook, const launch *call)
{
    st_work work = st_work_on(hook, call->stream);
    if (!work.wishes)
        return work;
    st_kernel *kernel = st_kernel_of(call->function);
    st_work_begin(&work, STEPTRACE_KERNEL, kernel->name);
    if (work.entry) {
        st_pointers pointers = st_kernel_scan(kernel, work.entry, call->arguments, call->extra);
        describe(&work, call, kernel, &pointers);
        work.flags = pointers.count || steptrace_private_is_nested(work.entry) ? 0 : STEPTRACE_UNOBSERVED;
    }
    st_work_add_to_ring(&work, call->geometry, kernel->name, &kernel->name_slot);
    st_work_start(&work);
    return work;
}

#define GEOMETRY \
    CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
        unsigned shared, CUstream stream, void **arguments
#define PASS_GEOMETRY function, gx, gy, gz, bx, by, bz, shared, stream, arguments
#define LAUNCH(extra) \
    (&(launch){function, {.grid = {gx, gy, gz}, .block = {bx, by, bz}}, shared, stream, arguments, extra})

ST_STREAM_CALL(LaunchKernel, , _ptsz, 4000, ST_NEXT_ABI, (GEOMETRY, void **extra), (PASS_GEOMETRY, extra))
{
    st_work work = start_kernel(hook, LAUNCH(extra));
    return st_work_end(&work, real(PASS_GEOMETRY, extra));
}

ST_STREAM_CALL(LaunchCooperativeKernel, , _ptsz, 9000, ST_NEXT_ABI, (GEOMETRY), (PASS_GEOMETRY))
{
    st_work work = start_kernel(hook, LAUNCH(NULL));
    return st_work_end(&work, real(PASS_GEOMETRY));
}

ST_STREAM_CALL(LaunchKernelEx, , _ptsz, 11060, ST_NEXT_ABI,
               (const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra),
               (config, function, arguments, extra))
{
    if (!config)
        return real(config, function, arguments, extra);
    st_ring_launch geometry = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                               .block = {config->blockDimX, config->blockDimY, config->blockDimZ}};
    st_work work = start_kernel(
        hook, &(launch){function, geometry, config->sharedMemBytes, config->hStream, arguments, extra});
    return st_work_end(&work, real(config, function, arguments, extra));
}

/* Work whose buffers cannot be known is one event. */
static st_work start_opaque(const st_hook *hook, CUstream stream, CUfunction function, uint32_t *name_slot)
{
    st_work work = st_work_on(hook, stream);
    if (!work.wishes)
        return work;
    st_kernel *kernel = function ? st_kernel_of(function) : NULL;
    const char *name = kernel ? kernel->name : hook->base;
    work.flags = STEPTRACE_UNOBSERVED;
    st_work_begin(&work, STEPTRACE_KERNEL, name);
    st_work_add_to_ring(&work, (st_ring_launch){0}, name, kernel ? &kernel->name_slot : name_slot);
    st_work_start(&work);
    return work;
}

#define OPAQUE(stream, function, arguments) \
    { \
        static uint32_t name_slot; \
        st_work work = start_opaque(hook, stream, function, &name_slot); \
        return st_work_end(&work, real arguments); \
    }

// clang-format off
ST_STREAM_CALL(GraphLaunch, , _ptsz, 10000, ST_NEXT_ABI, (CUgraphExec graph, CUstream stream), (graph, stream))
    OPAQUE(stream, NULL, (graph, stream))
ST_STREAM_CALL(LaunchHostFunc, , _ptsz, 10000, ST_NEXT_ABI, (CUstream stream, CUhostFn call, void *data),
               (stream, call, data))
    OPAQUE(stream, NULL, (stream, call, data))
ST_DRIVER_CALL(Launch, , 2000, ST_NEXT_ABI, (CUfunction function), (function))
    OPAQUE(NULL, function, (function))
ST_DRIVER_CALL(LaunchGrid, , 2000, ST_NEXT_ABI, (CUfunction function, int x, int y), (function, x, y))
    OPAQUE(NULL, function, (function, x, y))
ST_DRIVER_CALL(LaunchGridAsync, , 2000, ST_NEXT_ABI, (CUfunction function, int x, int y, CUstream stream),
               (function, x, y, stream))
    OPAQUE(stream, function, (function, x, y, stream))
ST_DRIVER_CALL(LaunchCooperativeKernelMultiDevice, , 9000, ST_NEXT_ABI,
               (CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags), (list, count, flags))
    OPAQUE(list && count ? list->hStream : NULL, list && count ? list->function : NULL, (list, count, flags))
// clang-format on
