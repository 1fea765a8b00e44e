/* cuBLASLt's descriptors and matmul, for float32 with scalars on the host and at most a bias. */
#include "blas.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum {
    ATTRIBUTES = 40
};

struct cublasLtContext {
    mock_client client;
};

/* Either kind of descriptor. */
typedef struct {
    const uint8_t *sizes; /* 0 for an unknown attribute */
    int64_t values[ATTRIBUTES];
} descriptor;

#define LAYOUT(name) CUBLASLT_MATRIX_LAYOUT_##name
#define MATMUL(name) CUBLASLT_MATMUL_DESC_##name

static const uint8_t layout_sizes[ATTRIBUTES] = {
    [LAYOUT(TYPE)] = 4,
    [LAYOUT(ORDER)] = 4,
    [LAYOUT(ROWS)] = 8,
    [LAYOUT(COLS)] = 8,
    [LAYOUT(LD)] = 8,
    [LAYOUT(BATCH_COUNT)] = 4,
    [LAYOUT(STRIDED_BATCH_OFFSET)] = 8,
    [LAYOUT(PLANE_OFFSET)] = 8,
    [LAYOUT(BATCH_MODE)] = 4,
};

static const uint8_t matmul_sizes[ATTRIBUTES] = {
    [MATMUL(COMPUTE_TYPE)] = 4,
    [MATMUL(SCALE_TYPE)] = 4,
    [MATMUL(POINTER_MODE)] = 4,
    [MATMUL(TRANSA)] = 4,
    [MATMUL(TRANSB)] = 4,
    [MATMUL(TRANSC)] = 4,
    [MATMUL(EPILOGUE)] = 4,
    [MATMUL(BIAS_POINTER)] = 8,
    [MATMUL(BIAS_BATCH_STRIDE)] = 8,
    [MATMUL(BIAS_DATA_TYPE)] = 4,
    [MATMUL(EPILOGUE_AUX_POINTER)] = 8,
    [MATMUL(EPILOGUE_AUX_LD)] = 8,
    [MATMUL(A_SCALE_POINTER)] = 8,
    [MATMUL(B_SCALE_POINTER)] = 8,
    [MATMUL(C_SCALE_POINTER)] = 8,
    [MATMUL(D_SCALE_POINTER)] = 8,
    [MATMUL(AMAX_D_POINTER)] = 8,
    [MATMUL(SM_COUNT_TARGET)] = 4,
};

static void *duplicate(const void *from, size_t size)
{
    void *copy = malloc(size);
    return copy ? memcpy(copy, from, size) : NULL;
}

static cublasStatus_t creation_status(const void *created)
{
    return created ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

static cublasStatus_t destroy(void *object)
{
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static size_t size_of(const descriptor *described, unsigned attribute)
{
    return described && attribute < ATTRIBUTES ? described->sizes[attribute] : 0;
}

static cublasStatus_t set(descriptor *described, unsigned attribute, const void *from, size_t size)
{
    if (!from || size == 0 || size != size_of(described, attribute))
        return CUBLAS_STATUS_INVALID_VALUE;
    described->values[attribute] = 0;
    memcpy(&described->values[attribute], from, size);
    return CUBLAS_STATUS_SUCCESS;
}

/* A size of 0 asks for the attribute's size. */
static cublasStatus_t get(const descriptor *described, unsigned attribute, void *to, size_t size,
                          size_t *written)
{
    size_t needed = size_of(described, attribute);
    if (needed == 0 || (size ? !to || size != needed : !written))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (size)
        memcpy(to, &described->values[attribute], size);
    if (written)
        *written = needed;
    return CUBLAS_STATUS_SUCCESS;
}

#define ACCESSORS(name, attribute_type) \
    cublasStatus_t name##Destroy(name##_t handle) \
    { \
        return destroy(handle); \
    } \
    cublasStatus_t name##SetAttribute(name##_t handle, attribute_type attribute, const void *from, \
                                      size_t size) \
    { \
        return set((descriptor *)handle, attribute, from, size); \
    } \
    cublasStatus_t name##GetAttribute(name##_t handle, attribute_type attribute, void *to, size_t size, \
                                      size_t *written) \
    { \
        return get((descriptor *)handle, attribute, to, size, written); \
    }

ACCESSORS(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
ACCESSORS(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t ld)
{
    descriptor made = {layout_sizes,
                       {[LAYOUT(TYPE)] = type,
                        [LAYOUT(ROWS)] = (int64_t)rows,
                        [LAYOUT(COLS)] = (int64_t)columns,
                        [LAYOUT(LD)] = ld,
                        [LAYOUT(BATCH_COUNT)] = 1}};
    *layout = duplicate(&made, sizeof made);
    return creation_status(*layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmul, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    descriptor made = {matmul_sizes,
                       {[MATMUL(COMPUTE_TYPE)] = compute,
                        [MATMUL(SCALE_TYPE)] = scale,
                        [MATMUL(EPILOGUE)] = CUBLASLT_EPILOGUE_DEFAULT,
                        [MATMUL(BIAS_DATA_TYPE)] = -1}};
    *matmul = duplicate(&made, sizeof made);
    return creation_status(*matmul);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    struct cublasLtContext made;
    if (!mock_client_open(&made.client, MOCK_GEMM_KERNEL))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = duplicate(&made, sizeof made);
    return creation_status(*handle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return destroy(handle);
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
    return mock_status_name(status);
}

static const int64_t *values_of(const void *handle)
{
    return ((const descriptor *)handle)->values;
}

/* Fills in `matrix`, if the layout describes `rows` by `columns` floats after any transposition. */
static cublasStatus_t view(mock_matrix *matrix, const void *data, cublasLtMatrixLayout_t layout,
                           bool transposed, int64_t rows, int64_t columns)
{
    const int64_t *values = values_of(layout);
    bool by_rows = values[LAYOUT(ORDER)] == CUBLASLT_ORDER_ROW;
    if (values[LAYOUT(TYPE)] != CUDA_R_32F || values[LAYOUT(ORDER)] > CUBLASLT_ORDER_ROW)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (values[LAYOUT(ROWS)] != (transposed ? columns : rows) ||
        values[LAYOUT(COLS)] != (transposed ? rows : columns) ||
        values[LAYOUT(LD)] < values[by_rows ? LAYOUT(COLS) : LAYOUT(ROWS)])
        return CUBLAS_STATUS_INVALID_VALUE;
    *matrix = mock_column_major(data, transposed != by_rows, values[LAYOUT(LD)],
                                values[LAYOUT(STRIDED_BATCH_OFFSET)]);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t apply_options(mock_gemm *gemm, const int64_t *options, const float *alpha,
                                    const float *beta)
{
    bool biased = options[MATMUL(EPILOGUE)] == CUBLASLT_EPILOGUE_BIAS;
    if (options[MATMUL(POINTER_MODE)] != CUBLASLT_POINTER_MODE_HOST ||
        (!biased && options[MATMUL(EPILOGUE)] != CUBLASLT_EPILOGUE_DEFAULT))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    gemm->bias = biased ? (const float *)options[MATMUL(BIAS_POINTER)] : NULL;
    gemm->alpha = *alpha;
    gemm->beta = *beta;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t layout_a, const void *b,
                              cublasLtMatrixLayout_t layout_b, const void *beta, const void *c,
                              cublasLtMatrixLayout_t layout_c, void *d, cublasLtMatrixLayout_t layout_d,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_size,
                              cudaStream_t stream)
{
    (void)algorithm, (void)workspace, (void)workspace_size;
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!matmul || !alpha || !beta || !layout_a || !layout_b || !layout_c || !layout_d)
        return CUBLAS_STATUS_INVALID_VALUE;
    const int64_t *options = values_of(matmul), *output = values_of(layout_d);
    bool transpose_a = options[MATMUL(TRANSA)] != CUBLAS_OP_N,
         transpose_b = options[MATMUL(TRANSB)] != CUBLAS_OP_N;
    mock_gemm gemm = {.m = output[LAYOUT(ROWS)],
                      .n = output[LAYOUT(COLS)],
                      .k = values_of(layout_a)[transpose_a ? LAYOUT(ROWS) : LAYOUT(COLS)],
                      .batches = output[LAYOUT(BATCH_COUNT)]};
    cublasStatus_t status = apply_options(&gemm, options, alpha, beta);
    status = status ? status : view(&gemm.a, a, layout_a, transpose_a, gemm.m, gemm.k);
    status = status ? status : view(&gemm.b, b, layout_b, transpose_b, gemm.k, gemm.n);
    status = status ? status : view(&gemm.c, c, layout_c, false, gemm.m, gemm.n);
    status = status ? status : view(&gemm.d, d, layout_d, false, gemm.m, gemm.n);
    if (status)
        return status;
    CUlaunchConfig config = {1, 1, 1, 128, 1, 1, .hStream = stream};
    return mock_launch_status(
        handle->client.launch_ex(&config, handle->client.kernel, (void *[]){&gemm}, NULL));
}
