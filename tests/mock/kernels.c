/* Every kernel that the mock can launch, as a host function. Those for tests are
 *
 *   mock_fill(float *out, float value, int count)
 *   mock_scale(float *out, const float *in, float factor, int count)
 *   mock_tiled(CUtensorMap map)   does nothing
 *   mock_trap(void)     CUDA_ERROR_ILLEGAL_ADDRESS
 *   mock_assert(void)   CUDA_ERROR_ASSERT
 *   mock_spin(void)     never ends
 *
 * A thread handles one element, so too small a grid leaves the rest alone. */
#include "driver.h"

#include "base/leaf.h"
#include "base/tensor.h"
#include "device/digest_launch.h"
#include "examples/native/kernels.h"
#include "library_kernels.h"

#include <string.h>
#include <unistd.h>

static int threads_within(const mock_geometry *geometry, int count)
{
    int64_t threads = (int64_t)geometry->grid[0] * geometry->block[0];
    return threads < count ? (int)threads : count;
}

#define EXAMPLE_KERNEL(name, pointers) \
    typedef struct { \
        name##_args args; \
        int threads; \
    } name##_packed; \
    static void run_##name(const void *arguments, const mock_geometry *geometry) \
    { \
        const name##_packed *packed = arguments; \
        for (int i = 0; i < threads_within(geometry, packed->threads); i++) \
            name##_thread(packed->args, i); \
    }
C_KERNELS(EXAMPLE_KERNEL)
EXAMPLE_KERNEL(momentum_sgd, 3)

static float *element(const mock_matrix *matrix, int64_t batch, int64_t row, int64_t column)
{
    return matrix->data + batch * matrix->batch_stride + row * matrix->row_stride +
           column * matrix->column_stride;
}

static void gemm_element(const mock_gemm *g, int64_t batch, int64_t row, int64_t column)
{
    float sum = 0;
    for (int64_t i = 0; i < g->k; i++)
        sum += *element(&g->a, batch, row, i) * *element(&g->b, batch, i, column);
    sum *= g->alpha;
    if (g->beta != 0)
        sum += g->beta * *element(&g->c, batch, row, column);
    *element(&g->d, batch, row, column) = g->bias ? sum + g->bias[row] : sum;
}

static void run_gemm(const void *arguments, const mock_geometry *geometry)
{
    (void)geometry;
    const mock_gemm *g = arguments;
    for (int64_t batch = 0; batch < g->batches; batch++)
        for (int64_t column = 0; column < g->n; column++)
            for (int64_t row = 0; row < g->m; row++)
                gemm_element(g, batch, row, column);
}

static void run_collective(const void *arguments, const mock_geometry *geometry)
{
    (void)geometry;
    const mock_collective *collective = arguments;
    if (!collective->progress(collective->plan))
        mock_run_again();
}

static st_digest_result digest_leaf(const st_digest_tensor *tensor, size_t start)
{
    static _Alignas(64) char bytes[ST_LEAF_SIZE]; /* one kernel runs at a time */
    st_walk walk = {.data = (char *)tensor->data,
                    .item_size = tensor->item_size,
                    .size = tensor->size,
                    .loops = tensor->loops};
    memcpy(walk.counts, tensor->counts, sizeof tensor->counts);
    memcpy(walk.strides, tensor->strides, sizeof tensor->strides);
    size_t size = walk.size - start < ST_LEAF_SIZE ? walk.size - start : ST_LEAF_SIZE;
    st_walk_gather(&walk, start, size, bytes);
    memset(bytes + size, 0, st_leaf_padded(size) - size);
    if (tensor->copy)
        memcpy((char *)tensor->copy + start, bytes, size);

    st_leaf leaf;
    st_leaf_baseline(bytes, size, tensor->number, &leaf);
    uint64_t head;
    memcpy(&head, bytes, sizeof head);
    return (st_digest_result){leaf.hash,
                              leaf.squares,
                              leaf.peak,
                              leaf.nans,
                              leaf.positive_infinities,
                              leaf.negative_infinities,
                              leaf.first_bad,
                              head};
}

static void digest(uint64_t results, const st_digest_tensor *tensors, size_t count,
                   const mock_geometry *geometry)
{
    uint64_t leaves = 0;
    for (const st_digest_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        KERNEL_ASSERT(tensor->first_leaf == leaves && tensor->size > 0 && tensor->copy % 16 == 0);
        KERNEL_ASSERT(tensor->loops >= 1 && tensor->loops <= ST_DIGEST_LOOPS);
        leaves += (tensor->size + ST_LEAF_SIZE - 1) / ST_LEAF_SIZE;
    }
    KERNEL_ASSERT(geometry->grid[0] == leaves && geometry->grid[1] == 1 && geometry->grid[2] == 1);
    KERNEL_ASSERT(geometry->block[0] == ST_DIGEST_THREADS && results % 16 == 0);
    st_digest_result *result = (st_digest_result *)results;
    for (const st_digest_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        for (size_t start = 0; start < tensor->size; start += ST_LEAF_SIZE)
            *result++ = digest_leaf(tensor, start);
}

static void run_digest_few(const void *arguments, const mock_geometry *geometry)
{
    const st_digest_few *few = arguments;
    KERNEL_ASSERT(few->count <= ST_DIGEST_FEW);
    digest(few->results, few->tensors, few->count, geometry);
}

static void run_digest_many(const void *arguments, const mock_geometry *geometry)
{
    const st_digest_many *many = arguments;
    KERNEL_ASSERT(many->count <= ST_DIGEST_MANY);
    digest(many->results, many->tensors, many->count, geometry);
}

static void run_fill(const void *arguments, const mock_geometry *geometry)
{
    const struct {
        float *out;
        float value;
        int count;
    } *a = arguments;
    for (int i = 0; i < threads_within(geometry, a->count); i++)
        a->out[i] = a->value;
}

static void run_scale(const void *arguments, const mock_geometry *geometry)
{
    const struct {
        float *out;
        const float *in;
        float factor;
        int count;
    } *a = arguments;
    for (int i = 0; i < threads_within(geometry, a->count); i++)
        a->out[i] = a->in[i] * a->factor;
}

static void run_trap(const void *arguments, const mock_geometry *geometry)
{
    (void)arguments, (void)geometry;
    int *volatile unmapped = (int *)0x1000;
    *unmapped = 0;
}

static void run_assert(const void *arguments, const mock_geometry *geometry)
{
    (void)arguments, (void)geometry;
    KERNEL_ASSERT(false);
}

static void run_spin(const void *arguments, const mock_geometry *geometry)
{
    (void)arguments, (void)geometry;
    for (;;)
        pause();
}

static void run_nothing(const void *arguments, const mock_geometry *geometry)
{
    (void)arguments, (void)geometry;
}

#define EXAMPLE_ROW(symbol, name) \
    {symbol, run_##name, {{0, sizeof(name##_args)}, {offsetof(name##_packed, threads), sizeof(int)}}},
#define C_ROW(name, pointers) EXAMPLE_ROW(#name, name)

const mock_kernel mock_kernels[] = {
    {MOCK_GEMM_KERNEL, run_gemm, {{0, sizeof(mock_gemm)}}},
    {MOCK_NCCL_KERNEL, run_collective, {{0, sizeof(mock_collective)}}},
    {ST_DIGEST_FEW_KERNEL, run_digest_few, {{0, sizeof(st_digest_few)}}},
    {ST_DIGEST_MANY_KERNEL, run_digest_many, {{0, sizeof(st_digest_many)}}},
    {"mock_fill", run_fill, {{0, 8}, {8, 4}, {12, 4}}},
    {"mock_scale", run_scale, {{0, 8}, {8, 8}, {16, 4}, {20, 4}}},
    {"mock_tiled", run_nothing, {{0, sizeof(CUtensorMap)}}},
    {.name = "mock_trap", .run = run_trap},
    {.name = "mock_assert", .run = run_assert},
    {.name = "mock_spin", .run = run_spin},
    C_KERNELS(C_ROW) EXAMPLE_ROW(MOMENTUM_SGD_SYMBOL, momentum_sgd){.name = NULL},
};
