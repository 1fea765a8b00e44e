/* The GPU backend, on the driver API. It never calls steptrace: the probe sees its launches. */
#include "backend.h"
#include "peers.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BLOCK = 128
};

__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "kernels_fatbin: .incbin \"" KERNELS_FATBIN "\"\n"
        ".popsection");
extern const char kernels_fatbin[] __attribute__((visibility("hidden")));

#define SYMBOL(name, pointers) #name,
static const char *const symbols[KERNEL_COUNT] = {C_KERNELS(SYMBOL) MOMENTUM_SGD_SYMBOL};

const bool backend_is_device = true;
int backend_rank, backend_ranks;
static CUdevice device;
static CUmodule module;
static CUfunction functions[KERNEL_COUNT];
static CUstream main_stream, side_stream;
static CUevent forked, joined;
static CUdeviceptr memory;
static void *pinned;
static cublasHandle_t blas;
static cublasLtHandle_t blas_lt;

static void backend_check(CUresult result, const char *call)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    fprintf(stderr, "trainer: %s failed with %s\n", call, name);
    exit(1);
}
#define CHECK(function, ...) backend_check(function(__VA_ARGS__), #function)

static void backend_open_blas(void)
{
    if (cublasCreate(&blas) || cublasSetStream(blas, main_stream) || cublasLtCreate(&blas_lt)) {
        fputs("trainer: cuBLAS could not start\n", stderr);
        exit(1);
    }
}

/* Ranks share the GPUs where there are too few. */
static void backend_choose_device(void)
{
    int devices = 1;
    backend_ranks = peers_setting("WORLD_SIZE", 1);
    backend_rank = backend_ranks > 1 ? peers_setting("RANK", 0) : 0;
    CHECK(cuDeviceGetCount, &devices);
    CHECK(cuDeviceGet, &device, peers_setting("LOCAL_RANK", backend_rank) % devices);
}

void *backend_open(size_t size)
{
    CUcontext context;
    CHECK(cuInit, 0);
    backend_choose_device();
    CHECK(cuDevicePrimaryCtxRetain, &context, device);
    CHECK(cuCtxSetCurrent, context);
    CHECK(cuStreamCreate, &main_stream, CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamCreate, &side_stream, CU_STREAM_NON_BLOCKING);
    CHECK(cuEventCreate, &forked, CU_EVENT_DISABLE_TIMING);
    CHECK(cuEventCreate, &joined, CU_EVENT_DISABLE_TIMING);
    CHECK(cuModuleLoadData, &module, kernels_fatbin);
    for (int i = 0; i < KERNEL_COUNT; i++)
        CHECK(cuModuleGetFunction, &functions[i], module, symbols[i]);
    CHECK(cuMemAlloc, &memory, size);
    CHECK(cuMemHostAlloc, &pinned, sizeof(float), 0);
    backend_open_blas();
    if (backend_ranks > 1)
        peers_join(backend_rank, backend_ranks);
    return (void *)memory;
}

/* The context is left to the process's exit, since other libraries may still be using it. */
void backend_close(void)
{
    CHECK(cuStreamSynchronize, main_stream);
    peers_leave();
    cublasLtDestroy(blas_lt);
    cublasDestroy(blas);
    CHECK(cuMemFreeHost, pinned);
    CHECK(cuMemFree, memory);
    CHECK(cuModuleUnload, module);
}

void backend_all_reduce(float *data, size_t count)
{
    backend_sum_over_peers(data, count, main_stream);
}

void *backend_stream(void)
{
    return main_stream;
}

void backend_launch(kernel_id kernel, int threads, void *args, bool aside, source_line at)
{
    (void)at;
    void *parameters[] = {args, &threads};
    unsigned blocks = (unsigned)(threads + BLOCK - 1) / BLOCK;
    if (!aside) {
        cuLaunchKernel(functions[kernel], blocks, 1, 1, BLOCK, 1, 1, 0, main_stream, parameters, NULL);
        return;
    }
    CUlaunchConfig config = {blocks, 1, 1, BLOCK, 1, 1, .hStream = side_stream};
    cuEventRecord(forked, main_stream);
    cuStreamWaitEvent(side_stream, forked, 0);
    cuLaunchKernelEx(&config, functions[kernel], parameters, NULL);
    cuEventRecord(joined, side_stream);
}

void backend_join(void)
{
    cuStreamWaitEvent(main_stream, joined, 0);
}

static cublasLtMatrixLayout_t backend_layout(int rows, int columns, bool transposed, int ld)
{
    cublasLtMatrixLayout_t layout = NULL;
    cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, transposed ? columns : rows, transposed ? rows : columns,
                               ld);
    return layout;
}

static void backend_gemm_lt(const gemm *g, cublasOperation_t op_a, cublasOperation_t op_b)
{
    const float one = 1;
    cublasLtMatmulDesc_t product = NULL;
    cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &op_a, sizeof op_a);
    cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSB, &op_b, sizeof op_b);
    cublasLtMatrixLayout_t a = backend_layout(g->m, g->k, g->transpose_a, gemm_lda(g));
    cublasLtMatrixLayout_t b = backend_layout(g->k, g->n, g->transpose_b, gemm_ldb(g));
    cublasLtMatrixLayout_t c = backend_layout(g->m, g->n, false, gemm_ldc(g));
    cublasLtMatmul(blas_lt, product, &one, g->a, a, g->b, b, &g->beta, g->c, c, g->c, c, NULL, NULL, 0,
                   main_stream);
    cublasLtMatrixLayoutDestroy(c);
    cublasLtMatrixLayoutDestroy(b);
    cublasLtMatrixLayoutDestroy(a);
    cublasLtMatmulDescDestroy(product);
}

void backend_gemm(const gemm *g, source_line at)
{
    (void)at;
    const float one = 1;
    cublasOperation_t op_a = g->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasOperation_t op_b = g->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    if (g->lt)
        backend_gemm_lt(g, op_a, op_b);
    else
        cublasSgemm(blas, op_a, op_b, g->m, g->n, g->k, &one, g->a, gemm_lda(g), g->b, gemm_ldb(g), &g->beta,
                    g->c, gemm_ldc(g));
}

void backend_clear(void *to, size_t size, source_line at)
{
    (void)at;
    cuMemsetD8Async((CUdeviceptr)to, 0, size, main_stream);
}

void backend_upload(void *to, const void *from, size_t size, source_line at)
{
    (void)at;
    cuMemcpyHtoDAsync((CUdeviceptr)to, from, size, main_stream);
}

float backend_read(const float *from)
{
    CHECK(cuMemcpyDtoHAsync, pinned, (CUdeviceptr)from, sizeof(float), main_stream);
    CHECK(cuStreamSynchronize, main_stream);
    return *(float *)pinned;
}
