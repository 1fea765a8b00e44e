/* The CPU twin. Nothing intercepts a function call, so it announces each kernel to steptrace itself.
 * It has no NCCL, and so always trains alone. */
#include "backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <steptrace_trainer.h>
#include <string.h>

enum {
    MAX_POINTERS = 8
};

#define RUNNER(name, pointers) \
    static void backend_run_##name(const void *args, int threads) \
    { \
        for (int i = 0; i < threads; i++) \
            name##_thread(*(const name##_args *)args, i); \
    }
KERNELS(RUNNER)

#define ROW(name, pointers) {#name, pointers, backend_run_##name},
static const struct {
    const char *name;
    size_t pointers;
    void (*run)(const void *args, int threads);
} kernels[] = {KERNELS(ROW)};

const bool backend_is_device = false;
int backend_rank = 0, backend_ranks = 1;
static void *memory;

void *backend_open(size_t size)
{
    memory = aligned_alloc(256, (size + 255) / 256 * 256);
    if (!memory) {
        perror("trainer");
        exit(1);
    }
    return memory;
}

void backend_close(void)
{
    free(memory);
}

void backend_all_reduce(float *data, size_t count)
{
    (void)data, (void)count; /* the sum over one rank is there already */
}

void *backend_stream(void)
{
    return NULL;
}

void backend_launch(kernel_id kernel, int threads, void *args, bool aside, source_line at)
{
    (void)aside;
    const void *pointers[MAX_POINTERS];
    memcpy(pointers, args, kernels[kernel].pointers * sizeof(void *));
    steptrace_kernel_begin(kernels[kernel].name, pointers, kernels[kernel].pointers, at.file, at.line);
    kernels[kernel].run(args, threads);
    steptrace_kernel_end(NULL);
}

void backend_join(void)
{
}

static void backend_gemm_element(const gemm *g, int row, int column)
{
    int lda = gemm_lda(g), ldb = gemm_ldb(g);
    float sum = 0;
    for (int i = 0; i < g->k; i++)
        sum += g->a[g->transpose_a ? row * lda + i : i * lda + row] *
               g->b[g->transpose_b ? i * ldb + column : column * ldb + i];
    float *out = &g->c[column * gemm_ldc(g) + row];
    *out = g->beta == 0 ? sum : sum + g->beta * *out;
}

void backend_gemm(const gemm *g, source_line at)
{
    steptrace_kernel_begin("gemm", (const void *[]){g->c, g->a, g->b}, 3, at.file, at.line);
    if (gemm_ldc(g) < g->m) {
        steptrace_kernel_end("the leading dimension ldc is smaller than m");
        return;
    }
    for (int column = 0; column < g->n; column++)
        for (int row = 0; row < g->m; row++)
            backend_gemm_element(g, row, column);
    steptrace_kernel_end(NULL);
}

void backend_clear(void *to, size_t size, source_line at)
{
    steptrace_kernel_begin("memset", (const void *[]){to}, 1, at.file, at.line);
    memset(to, 0, size);
    steptrace_kernel_end(NULL);
}

void backend_upload(void *to, const void *from, size_t size, source_line at)
{
    steptrace_kernel_begin("memcpy", (const void *[]){to}, 1, at.file, at.line);
    memcpy(to, from, size);
    steptrace_kernel_end(NULL);
}

float backend_read(const float *from)
{
    return *from;
}
