/* The table of wrapped functions. A job reaches a wrapper by linking, through dlsym, or through
 * cuGetProcAddress. */
#ifndef ST_HOOKS_H
#define ST_HOOKS_H

#include "capture/library/probe.h"
#include "device/driver.h"

#include <cudaTypedefs.h>

#define ST_EXPORT __attribute__((visibility("default")))
#define ST_UNPACK(...) __VA_ARGS__

typedef enum {
    ST_NO_STREAM,
    ST_LEGACY_STREAM, /* what a null stream means to this variant */
    ST_THREAD_STREAM,
} st_variant;

typedef struct {
    const char *symbol;
    const char *base; /* as cuGetProcAddress knows it, or NULL */
    int since, until; /* the versions of the driver's API that have this signature */
    st_variant variant;
    void *wrapper;
    void *_Atomic real;
} st_hook;

/* Up to 256 bytes, beyond which it changes neither the choice of a kernel nor its result. */
static inline unsigned st_alignment_of(uintptr_t address)
{
    address |= 256;
    return (unsigned)(address & -address);
}

/* NULL if no loaded library defines it. */
void *st_hook_real(st_hook *hook);

/* A function that is not wrapped, from whichever library has it. `cache` starts as NULL. */
void *st_find_function(void *_Atomic *cache, const char *name);
#define ST_LIBRARY_FUNCTION(name) \
    __extension__({ \
        static void *_Atomic cache; \
        (__typeof__(name) *)st_find_function(&cache, #name); \
    })

/* Declares wrap_ID, exported as `symbol`, and its row hook_ID. */
#define ST_HOOK(id, result, parameters, symbol, ...) \
    ST_EXPORT result wrap_##id parameters __asm__(symbol); \
    static st_hook hook_##id = {symbol, __VA_ARGS__, (void *)wrap_##id, NULL}; \
    static st_hook *const row_##id __attribute__((section("st_hooks"), used)) = &hook_##id

#define ST_LIBRARY_HOOK(id, result, parameters, symbol) \
    ST_HOOK(id, result, parameters, symbol, NULL, 0, 0, ST_NO_STREAM)

/* A later driver may give a name another signature, so requests from then on are not wrapped. */
enum {
    ST_NEXT_ABI = (CUDA_VERSION / 1000 + 1) * 1000
};

#define ST_DRIVER_VARIANT(id, body, symbol, base, since, until, variant, parameters, arguments) \
    ST_HOOK(id, CUresult, parameters, symbol, base, since, until, variant); \
    CUresult wrap_##id parameters \
    { \
        void *real = st_hook_real(&hook_##id); \
        return real ? body(&hook_##id, real, ST_UNPACK arguments) : CUDA_ERROR_NOT_FOUND; \
    }

/* Each of these is followed by a body, which has `hook`, `real` and the parameters. Names come without
 * their "cu", which would make cuda.h's macros rename them. */
#define ST_DRIVER_BODY(name, version, since, parameters) \
    static CUresult on_##name##version(__attribute__((unused)) const st_hook *hook, \
                                       PFN_cu##name##_v##since real, ST_UNPACK parameters)

#define ST_DRIVER_CALL(name, version, since, until, parameters, arguments) \
    ST_DRIVER_BODY(name, version, since, parameters); \
    ST_DRIVER_VARIANT(name##version, on_##name##version, "cu" #name #version, "cu" #name, since, until, \
                      ST_NO_STREAM, parameters, arguments) \
    _Static_assert(__builtin_types_compatible_p(PFN_cu##name##_v##since, __typeof__(&wrap_##name##version)), \
                   #name); \
    ST_DRIVER_BODY(name, version, since, parameters)

/* For a call that also comes in a variant for per-thread streams, with `suffix`. */
#define ST_STREAM_CALL(name, version, suffix, since, until, parameters, arguments) \
    ST_DRIVER_BODY(name, version, since, parameters); \
    ST_DRIVER_VARIANT(name##version, on_##name##version, "cu" #name #version, "cu" #name, since, until, \
                      ST_LEGACY_STREAM, parameters, arguments) \
    ST_DRIVER_VARIANT(name##version##suffix, on_##name##version, "cu" #name #version #suffix, "cu" #name, \
                      since, until, ST_THREAD_STREAM, parameters, arguments) \
    _Static_assert(__builtin_types_compatible_p(PFN_cu##name##_v##since, __typeof__(&wrap_##name##version)), \
                   #name); \
    ST_DRIVER_BODY(name, version, since, parameters)

#endif
