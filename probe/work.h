/* One piece of work that the job gives the driver: a launch, a copy or a memset. */
#ifndef ST_WORK_H
#define ST_WORK_H

#include "probe/hooks.h"

typedef struct {
    uint32_t wishes; /* 0 if the work is only passed on */
    CUstream stream;
    struct steptrace_entry *entry; /* NULL unless it is an event */
    uint32_t flags;
    uint32_t *progress, sequence; /* in the ring */
} st_work;

/* Set while this thread is inside NCCL, where waiting for a launch could wait for ever. */
extern _Thread_local bool st_inside_nccl;

/* What is wanted of work on this stream. Nothing is while it is captured into a graph. */
uint32_t st_wishes_for(CUstream stream);

st_work st_work_on(const st_hook *hook, CUstream stream);
void st_work_begin(st_work *work, uint32_t kind, const char *name);
void st_work_add_to_ring(st_work *work, st_ring_launch launch, const char *name, uint32_t *name_slot);

/* These two go around the real call. A blocking replay returns the work's own error, as the driver does
 * under CUDA_LAUNCH_BLOCKING. */
void st_work_start(st_work *work);
CUresult st_work_end(st_work *work, CUresult result);

#endif
