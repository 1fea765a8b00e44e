#include "probe/kernels.h"

#include "base/demangle.h"
#include "base/digest.h"
#include "base/map.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PARAMETERS = 32768,
    MOST_ALIGNMENTS = 16
};

static const uintptr_t address_limit = 1ULL << 57;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static st_map kernels;     /* by handle */
static st_map tensor_maps; /* by the hash of a TMA descriptor's opaque bytes: the address that it holds */

static size_t look_up(const st_map *map, uint64_t key)
{
    pthread_mutex_lock(&lock);
    size_t found = st_map_get(map, key);
    pthread_mutex_unlock(&lock);
    return found;
}

static void remember(st_map *map, uint64_t key, const void *value)
{
    pthread_mutex_lock(&lock);
    st_map_set(map, key, (size_t)value);
    pthread_mutex_unlock(&lock);
}

static void describe(st_kernel *kernel, CUfunction handle)
{
    const st_driver *driver = st_driver_get();
    const char *symbol = NULL;
    bool is_function = driver->cuFuncGetName && driver->cuFuncGetName(&symbol, handle) == CUDA_SUCCESS;
    if (!is_function &&
        (!driver->cuKernelGetName || driver->cuKernelGetName(&symbol, (CUkernel)handle) != CUDA_SUCCESS))
        return;
    char *copy = symbol ? strdup(symbol) : NULL;
    kernel->symbol = copy ? copy : kernel->symbol;
    const char *readable = copy ? st_demangle(copy) : NULL;
    kernel->name = readable ? readable : copy ? copy : kernel->name;
    /* The driver tells no count, so ask until it refuses. */
    st_parameter next;
    for (size_t i = 0; driver->cuFuncGetParamInfo && driver->cuKernelGetParamInfo && i < MOST_PARAMETERS;
         i++) {
        CUresult result = is_function
                              ? driver->cuFuncGetParamInfo(handle, i, &next.offset, &next.size)
                              : driver->cuKernelGetParamInfo((CUkernel)handle, i, &next.offset, &next.size);
        if (result != CUDA_SUCCESS || !ST_PUSH(kernel->parameters, next))
            break;
    }
}

st_kernel *st_kernel_of(CUfunction handle)
{
    static st_kernel unnamed = {.name = "unnamed kernel", .symbol = ""};
    size_t known = look_up(&kernels, (uint64_t)handle);
    if (known != ST_NONE)
        return (st_kernel *)known;
    st_kernel *kernel = handle ? malloc(sizeof *kernel) : NULL;
    if (!kernel)
        return &unnamed;
    *kernel = unnamed;
    describe(kernel, handle);
    remember(&kernels, (uint64_t)handle, kernel);
    return kernel;
}

/* A handle's address may be used again for another kernel. */
static CUresult forget_kernels(CUresult result)
{
    pthread_mutex_lock(&lock);
    st_map_free(&kernels);
    pthread_mutex_unlock(&lock);
    return result;
}

ST_DRIVER_CALL(ModuleUnload, , 2000, ST_NEXT_ABI, (CUmodule module), (module))
{
    return forget_kernels(real(module));
}

ST_DRIVER_CALL(LibraryUnload, , 12000, ST_NEXT_ABI, (CUlibrary library), (library))
{
    return forget_kernels(real(library));
}

static void scan_word(st_pointers *found, struct steptrace_entry *entry, size_t index, size_t at,
                      uintptr_t word)
{
    char label[64];
    snprintf(label, sizeof label, at ? "argument %zu+%zu" : "argument %zu", index, at);
    if (!steptrace_private_scan(entry, label, word) || found->count++ >= MOST_ALIGNMENTS)
        return;
    size_t used = strlen(found->alignments);
    sprintf(found->alignments + used, "%s%u", used ? ", " : "", st_alignment_of(word));
}

static void scan_bytes(st_pointers *found, struct steptrace_entry *entry, size_t index, const char *bytes,
                       size_t size)
{
    for (size_t at = 0; at + sizeof(uintptr_t) <= size; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, bytes + at, sizeof word);
        size_t described = at % 64 == 0 && at + sizeof(CUtensorMap) <= size
                               ? look_up(&tensor_maps, st_hash(bytes + at, sizeof(CUtensorMap), 0))
                               : ST_NONE;
        word = described == ST_NONE ? word : described;
        if (word && word < address_limit)
            scan_word(found, entry, index, at, word);
        if (described != ST_NONE)
            at += sizeof(CUtensorMap) - sizeof word;
    }
}

st_pointers st_kernel_scan(const st_kernel *kernel, struct steptrace_entry *entry, void **arguments,
                           void **extra)
{
    const char *packed = NULL;
    size_t size = 0;
    for (; !arguments && extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            packed = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)extra[1];
    }
    st_pointers found = {0};
    if (packed && kernel->parameters.count == 0)
        scan_bytes(&found, entry, 0, packed, size);
    for (size_t i = 0; i < kernel->parameters.count; i++) {
        st_parameter parameter = kernel->parameters.items[i];
        if (arguments && arguments[i])
            scan_bytes(&found, entry, i, arguments[i], parameter.size);
        else if (packed && parameter.offset + parameter.size <= size)
            scan_bytes(&found, entry, i, packed + parameter.offset, parameter.size);
    }
    return found;
}

static CUresult note_tensor_map(CUresult result, const CUtensorMap *map, void *address)
{
    if (result == CUDA_SUCCESS && getenv(ST_ENV_EVENTS))
        remember(&tensor_maps, st_hash(map, sizeof *map, 0), address);
    return result;
}

#define MAP_HEAD \
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *shape, \
        const cuuint64_t *strides
#define MAP_TAIL CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill
#define ENCODE(name, since, parameters, ...) \
    ST_DRIVER_CALL(name, , since, ST_NEXT_ABI, (MAP_HEAD, ST_UNPACK parameters, MAP_TAIL), \
                   (map, type, rank, address, shape, strides, __VA_ARGS__, swizzle, promotion, fill)) \
    { \
        return note_tensor_map( \
            real(map, type, rank, address, shape, strides, __VA_ARGS__, swizzle, promotion, fill), map, \
            address); \
    }

ENCODE(TensorMapEncodeTiled, 12000,
       (const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave), box, steps,
       interleave)
ENCODE(TensorMapEncodeIm2col, 12000,
       (const int *lower, const int *upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
        CUtensorMapInterleave interleave),
       lower, upper, channels, pixels, steps, interleave)
ENCODE(TensorMapEncodeIm2colWide, 12080,
       (int lower, int upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
        CUtensorMapInterleave interleave, CUtensorMapIm2ColWideMode mode),
       lower, upper, channels, pixels, steps, interleave, mode)

ST_DRIVER_CALL(TensorMapReplaceAddress, , 12000, ST_NEXT_ABI, (CUtensorMap * map, void *address),
               (map, address))
{
    return note_tensor_map(real(map, address), map, address);
}
