#include "device/engine.h"

#include "device/device.h"
#include "device/digest_launch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    MOST_ENGINES = 64,
    CHUNK_SIZE = 8 << 20,
    MOST_CHUNKS = 128,
};

/* Handed out front to back, and reused once all of it has been given back. */
struct st_chunk {
    st_chunk *next;
    char *memory;
    size_t size, used;
    atomic_size_t users;
};

__asm__(".pushsection .rodata\n.balign 16\ndigest_kernels: .incbin \"" ST_DIGEST_FATBIN "\"\n.popsection");
extern const char digest_kernels[] __attribute__((visibility("hidden")));

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static st_engine engines[MOST_ENGINES];
static size_t engine_count;

/* Loaded now, since a lazy load may wait for kernels that are running. */
static bool find_kernel(const st_driver *driver, CUfunction *kernel, CUmodule module, const char *name)
{
    return driver->cuModuleGetFunction(kernel, module, name) == CUDA_SUCCESS &&
           (!driver->cuFuncLoad || driver->cuFuncLoad(*kernel) == CUDA_SUCCESS);
}

static bool start(const st_driver *driver, st_engine *engine)
{
    CUmodule module = NULL;
    return driver->cuCtxGetDevice(&engine->device) == CUDA_SUCCESS &&
           driver->cuModuleLoadData(&module, digest_kernels) == CUDA_SUCCESS &&
           find_kernel(driver, &engine->few, module, ST_DIGEST_FEW_KERNEL) &&
           find_kernel(driver, &engine->many, module, ST_DIGEST_MANY_KERNEL) &&
           driver->cuStreamCreate(&engine->side, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS &&
           driver->cuEventCreate(&engine->produced, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS &&
           driver->cuEventCreate(&engine->copied, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
}

st_engine *st_engine_get(void)
{
    const st_driver *driver = st_driver_get();
    CUcontext context = NULL;
    unsigned long long id = 0; /* a context that was reset keeps its handle, but not this */
    if (!driver || driver->cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context ||
        (driver->cuCtxGetId && driver->cuCtxGetId(context, &id) != CUDA_SUCCESS))
        return NULL;
    pthread_mutex_lock(&lock);
    size_t at = 0;
    while (at < engine_count && (engines[at].context != context || engines[at].id != id))
        at++;
    if (at == engine_count && at < MOST_ENGINES) {
        engines[engine_count++] = (st_engine){.context = context, .id = id};
        engines[at].works = start(driver, &engines[at]);
    }
    pthread_mutex_unlock(&lock);
    return at < MOST_ENGINES && engines[at].works ? &engines[at] : NULL;
}

bool st_engine_is_current(const st_engine *engine)
{
    const st_driver *driver = st_driver_get();
    unsigned long long id = engine->id;
    CUresult result = driver->cuCtxGetId ? driver->cuCtxGetId(engine->context, &id) : CUDA_SUCCESS;
    return id == engine->id && (result == CUDA_SUCCESS || st_driver_is_fault(result));
}

static st_chunk *make_chunk(size_t size)
{
    size = (size + CHUNK_SIZE - 1) / CHUNK_SIZE * CHUNK_SIZE;
    /* Shared, so that a fork does not move the pages from under the device. */
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    st_chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk || !st_device_pin(memory, size)) {
        munmap(memory, size);
        free(chunk);
        return NULL;
    }
    chunk->memory = memory;
    chunk->size = size;
    return chunk;
}

void *st_engine_take(st_engine *engine, size_t size, st_chunk **chunk)
{
    size = st_device_align(size);
    pthread_mutex_lock(&lock);
    st_chunk **at = &engine->chunks;
    size_t count = 0;
    for (; *at; at = &(*at)->next, count++) {
        if ((*at)->users == 0)
            (*at)->used = 0;
        if ((*at)->size - (*at)->used >= size)
            break;
    }
    if (!*at && count < MOST_CHUNKS)
        *at = make_chunk(size);
    char *memory = NULL;
    if ((*chunk = *at)) {
        memory = (*chunk)->memory + (*chunk)->used;
        (*chunk)->used += size;
        (*chunk)->users++;
    }
    pthread_mutex_unlock(&lock);
    return memory;
}

void st_engine_give_back(st_chunk *chunk)
{
    chunk->users--;
}
