/* cuBLAS's GEMMs, for float32 with scalars on the host. */
#include "blas.h"

#include <stdlib.h>

struct cublasContext {
    mock_client client;
    cudaStream_t stream;
    cublasMath_t math;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    mock_client client;
    if (!mock_client_open(&client, MOCK_GEMM_KERNEL))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = malloc(sizeof **handle);
    if (!*handle)
        return CUBLAS_STATUS_ALLOC_FAILED;
    **handle = (struct cublasContext){.client = client};
    return CUBLAS_STATUS_SUCCESS;
}

#define ON_HANDLE(action) \
    if (!handle) \
        return CUBLAS_STATUS_NOT_INITIALIZED; \
    action; \
    return CUBLAS_STATUS_SUCCESS

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    ON_HANDLE(free(handle));
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    ON_HANDLE(handle->stream = stream);
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t *stream)
{
    ON_HANDLE(*stream = handle->stream);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    ON_HANDLE(handle->math = mode);
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode)
{
    ON_HANDLE(*mode = handle->math);
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t *mode)
{
    ON_HANDLE(*mode = CUBLAS_POINTER_MODE_HOST);
}

const char *cublasGetStatusName(cublasStatus_t status)
{
    return mock_status_name(status);
}

static bool holds(int ld, int rows)
{
    return ld >= rows && ld >= 1;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k, const void *alpha,
                                          const void *a, cudaDataType type_a, int lda, long long stride_a,
                                          const void *b, cudaDataType type_b, int ldb, long long stride_b,
                                          const void *beta, void *c, cudaDataType type_c, int ldc,
                                          long long stride_c, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t algorithm)
{
    (void)compute, (void)algorithm;
    bool transpose_a = op_a != CUBLAS_OP_N, transpose_b = op_b != CUBLAS_OP_N;
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0 || batches < 0 || !alpha || !beta || !holds(lda, transpose_a ? k : m) ||
        !holds(ldb, transpose_b ? n : k) || !holds(ldc, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (type_a != CUDA_R_32F || type_b != CUDA_R_32F || type_c != CUDA_R_32F)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (m == 0 || n == 0 || batches == 0)
        return CUBLAS_STATUS_SUCCESS;
    mock_gemm gemm = {.m = m, .n = n, .k = k, .batches = batches};
    gemm.a = mock_column_major(a, transpose_a, lda, stride_a);
    gemm.b = mock_column_major(b, transpose_b, ldb, stride_b);
    gemm.c = gemm.d = mock_column_major(c, false, ldc, stride_c);
    gemm.alpha = *(const float *)alpha;
    gemm.beta = *(const float *)beta;
    const mock_client *client = &handle->client;
    return mock_launch_status(
        client->launch(client->kernel, 1, 1, 1, 128, 1, 1, 0, handle->stream, (void *[]){&gemm}, NULL));
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                            int n, int k, const void *alpha, const void *a, cudaDataType type_a, int lda,
                            const void *b, cudaDataType type_b, int ldb, const void *beta, void *c,
                            cudaDataType type_c, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm)
{
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0, b, type_b, ldb,
                                      0, beta, c, type_c, ldc, 0, 1, compute, algorithm);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                           int n, int k, const float *alpha, const float *a, int lda, const float *b, int ldb,
                           const float *beta, float *c, int ldc)
{
    return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_32F, lda, b, CUDA_R_32F, ldb, beta, c,
                        CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
