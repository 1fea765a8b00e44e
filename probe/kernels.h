/* What the driver tells about a kernel, and which addresses its arguments hold. */
#ifndef ST_KERNELS_H
#define ST_KERNELS_H

#include "base/array.h"
#include "probe/hooks.h"

typedef struct {
    size_t offset, size;
} st_parameter;

typedef struct {
    const char *name, *symbol; /* demangled, and as the driver has it */
    ST_ARRAY(st_parameter) parameters;
    uint32_t name_slot; /* the ring's */
} st_kernel;

/* Never NULL, and never freed. `handle` may also be a CUkernel. */
st_kernel *st_kernel_of(CUfunction handle);

/* The arguments' words that point into a buffer. */
typedef struct {
    size_t count;
    char alignments[96]; /* of the first few, as a list */
} st_pointers;

st_pointers st_kernel_scan(const st_kernel *kernel, struct steptrace_entry *entry, void **arguments,
                           void **extra);

#endif
