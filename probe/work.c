#include "probe/work.h"

#include "device/device.h"

#include <stdatomic.h>

_Thread_local bool st_inside_nccl;
static _Thread_local bool inside_driver;
static atomic_bool has_faulted; /* all that follows fails too, and says nothing */

uint32_t st_wishes_for(CUstream stream)
{
    uint32_t wishes = inside_driver || has_faulted ? 0 : steptrace_private_wishes();
    if (!wishes || st_device_is_capturing(stream))
        return 0;
    return st_inside_nccl ? wishes & ~(uint32_t)ST_PROBE_BLOCKING : wishes;
}

st_work st_work_on(const st_hook *hook, CUstream stream)
{
    stream = !stream && hook->variant == ST_THREAD_STREAM ? CU_STREAM_PER_THREAD : stream;
    return (st_work){.wishes = st_driver_get() ? st_wishes_for(stream) : 0, .stream = stream};
}

static void commit(st_work *work, CUresult result)
{
    const char *meaning = NULL;
    char error[512];
    if (result != CUDA_SUCCESS) {
        st_driver_get()->cuGetErrorString(result, &meaning);
        snprintf(error, sizeof error, "%s (%s)", st_driver_error_name(result), meaning ? meaning : "");
        work->flags |= STEPTRACE_FAILED | (st_driver_is_fault(result) ? STEPTRACE_FAULTED : 0);
    }
    if (st_driver_is_fault(result) && work->wishes & ST_PROBE_BLOCKING)
        has_faulted = true;
    steptrace_commit(work->entry, work->flags, result == CUDA_SUCCESS ? NULL : error);
    work->entry = NULL;
}

void st_work_begin(st_work *work, uint32_t kind, const char *name)
{
    if (!(work->wishes & ST_PROBE_EVENTS))
        return;
    CUresult before =
        work->wishes & ST_PROBE_BLOCKING ? st_driver_get()->cuStreamSynchronize(work->stream) : CUDA_SUCCESS;
    work->entry = steptrace_private_begin(kind, st_driver_is_fault(before) ? NULL : name, work->stream);
    if (st_driver_is_fault(before)) { /* without a name, since it is not this work's doing */
        commit(work, before);
        work->wishes = 0;
    }
}

void st_work_add_to_ring(st_work *work, st_ring_launch launch, const char *name, uint32_t *name_slot)
{
    if (!(work->wishes & ST_PROBE_RING))
        return;
    work->progress = steptrace_private_ring(&launch, work->stream, name, name_slot);
    work->sequence = launch.sequence;
}

void st_work_start(st_work *work)
{
    steptrace_start(work->entry);
    inside_driver |= work->wishes != 0;
}

CUresult st_work_end(st_work *work, CUresult result)
{
    if (!work->wishes)
        return result;
    inside_driver = false;
    /* Also after a launch that was refused, which would otherwise look unfinished. */
    if (work->progress)
        st_driver_get()->cuStreamWriteValue32(work->stream, (CUdeviceptr)work->progress, work->sequence, 0);
    if (result == CUDA_SUCCESS && work->wishes & ST_PROBE_BLOCKING)
        result = st_driver_get()->cuStreamSynchronize(work->stream);
    /* Without blocking, a fault is that of some earlier work. */
    if (work->entry)
        commit(work, st_driver_is_fault(result) && !(work->wishes & ST_PROBE_BLOCKING) && !st_inside_nccl
                         ? CUDA_SUCCESS
                         : result);
    return result;
}
