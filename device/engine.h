/* What steptrace keeps in each CUDA context: its kernels, a side stream, and pinned memory. */
#ifndef ST_ENGINE_H
#define ST_ENGINE_H

#include "device/driver.h"

#include <stdatomic.h>

typedef struct st_chunk st_chunk;

typedef struct {
    CUcontext context;
    unsigned long long id;
    CUfunction few, many;
    CUstream side;
    CUevent produced, copied;
    st_chunk *chunks;
    CUdevice device;
    bool works;
    atomic_bool has_copied;
} st_engine;

/* The calling thread's, made at first use. NULL without a context, or if the kernels do not load. */
st_engine *st_engine_get(void);

/* False also if its context was reset, and its streams are gone. */
bool st_engine_is_current(const st_engine *engine);

/* Pinned memory, aligned to 16, that stays mapped even if the context is destroyed. NULL if there is none. */
void *st_engine_take(st_engine *engine, size_t size, st_chunk **chunk);
void st_engine_give_back(st_chunk *chunk);

#endif
