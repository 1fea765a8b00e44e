/* Where the model runs: backend_cuda.c on a GPU, backend_cpu.c on the host.
 *
 * Work is queued unchecked, as in most trainers, so an error shows only in backend_read. A finding
 * skips functions named backend_*, and so points at the line in the model. */
#ifndef BACKEND_H
#define BACKEND_H

#include "kernels.h"

#include <stdbool.h>
#include <stddef.h>

#define KERNELS(X) C_KERNELS(X) X(momentum_sgd, 3)

#define KERNEL_ID(name, pointers) KERNEL_##name,
typedef enum {
    KERNELS(KERNEL_ID) KERNEL_COUNT
} kernel_id;

typedef struct {
    const char *file;
    int line;
} source_line;
#define HERE ((source_line){__FILE__, __LINE__})

/* c = a b + beta c, where c is m by n. Matrices are column-major and dense. */
typedef struct {
    float *c;
    const float *a, *b;
    int m, n, k;
    int ldc; /* 0 for m */
    float beta;
    bool transpose_a, transpose_b;
    bool lt; /* by cuBLASLt */
} gemm;

static inline int gemm_lda(const gemm *g)
{
    return g->transpose_a ? g->k : g->m;
}

static inline int gemm_ldb(const gemm *g)
{
    return g->transpose_b ? g->n : g->k;
}

static inline int gemm_ldc(const gemm *g)
{
    return g->ldc ? g->ldc : g->m;
}

extern const bool backend_is_device;

/* Returns `size` bytes of unset memory, aligned to 256. Exits on failure. */
void *backend_open(size_t size);
void backend_close(void);

/* This process's place among those that train together, known once the backend is open. */
extern int backend_rank, backend_ranks;

/* Sums in place over all ranks. */
void backend_all_reduce(float *data, size_t count);

/* The main stream. */
void *backend_stream(void);

/* A launch `aside` goes to a second stream, behind the main stream's work so far. */
void backend_launch(kernel_id kernel, int threads, void *args, bool aside, source_line at);

/* Makes the main stream wait for the second. */
void backend_join(void);

void backend_gemm(const gemm *g, source_line at);
void backend_clear(void *to, size_t size, source_line at);

/* `from` may be reused at once. */
void backend_upload(void *to, const void *from, size_t size, source_line at);

/* Waits for the main stream. Exits if the device has failed. */
float backend_read(const float *from);

#define LAUNCH(name, threads, ...) \
    backend_launch(KERNEL_##name, threads, &(name##_args){__VA_ARGS__}, false, HERE)
#define LAUNCH_ASIDE(name, threads, ...) \
    backend_launch(KERNEL_##name, threads, &(name##_args){__VA_ARGS__}, true, HERE)

/* The arguments are the members of a gemm, in order or by name. */
#define GEMM(...) backend_gemm(&(gemm){.c = __VA_ARGS__}, HERE)

#endif
