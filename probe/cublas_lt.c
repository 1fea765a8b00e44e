/* The wrapper of cublasLtMatmul, which reads its descriptors back. */
#include "probe/blas.h"

#define READ(getter, descriptor, attribute, into) \
    (ST_LIBRARY_FUNCTION(getter) && (descriptor) && \
     ST_LIBRARY_FUNCTION(getter)(descriptor, attribute, &(into), sizeof(into), &(size_t){0}) == \
         CUBLAS_STATUS_SUCCESS)
#define LAYOUT(attribute, into) \
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_##attribute, into)
#define OPERATION(attribute, into) \
    READ(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_##attribute, into)

/* Tiled orders get a type that has no size, which makes the matrix count as not observed. */
static st_matrix matrix_of(const void *data, cublasLtMatrixLayout_t layout, st_product *product)
{
    st_matrix matrix = {.data = data};
    int32_t order = CUBLASLT_ORDER_COL;
    int32_t batch = 1;
    uint32_t batch_mode = CUBLASLT_BATCH_MODE_STRIDED;
    bool known = LAYOUT(TYPE, matrix.type) && LAYOUT(ROWS, matrix.rows) && LAYOUT(COLS, matrix.columns) &&
                 LAYOUT(LD, matrix.leading);
    if (LAYOUT(BATCH_COUNT, batch) && batch > 1 && LAYOUT(STRIDED_BATCH_OFFSET, matrix.stride))
        product->batch = batch;
    product->by_pointers |= LAYOUT(BATCH_MODE, batch_mode) && batch_mode != CUBLASLT_BATCH_MODE_STRIDED;
    matrix.by_rows = LAYOUT(ORDER, order) && order == CUBLASLT_ORDER_ROW;
    if (!known || order > CUBLASLT_ORDER_ROW)
        matrix.type = CUDA_R_4I;
    return matrix;
}

static void read_operation(st_product *product, cublasLtMatmulDesc_t operation, const void *beta)
{
    cudaDataType scalar_type = CUDA_R_32F;
    int32_t scalars = CUBLASLT_POINTER_MODE_HOST;
    if (!OPERATION(COMPUTE_TYPE, product->compute))
        product->compute = -1;
    (void)OPERATION(TRANSA, product->transpose_a);
    (void)OPERATION(TRANSB, product->transpose_b);
    (void)OPERATION(SCALE_TYPE, scalar_type);
    (void)OPERATION(POINTER_MODE, scalars);
    (void)OPERATION(BIAS_POINTER, product->bias);
    (void)OPERATION(EPILOGUE_AUX_POINTER, product->auxiliary);
    product->reads_c =
        product->c.data && (scalars != CUBLASLT_POINTER_MODE_HOST || !st_is_zero(beta, scalar_type));
    product->m = product->d.rows;
    product->n = product->d.columns;
    product->k = product->transpose_a == CUBLAS_OP_N ? product->a.columns : product->a.rows;
}

#define PARAMETERS \
    (cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a, \
     cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout, const void *beta, \
     const void *c, cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout, \
     const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_size, cudaStream_t stream)
#define ARGUMENTS \
    (handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, \
     workspace, workspace_size, stream)

ST_LIBRARY_HOOK(matmul, cublasStatus_t, PARAMETERS, "cublasLtMatmul");
_Static_assert(__builtin_types_compatible_p(__typeof__(cublasLtMatmul), __typeof__(wrap_matmul)),
               "cublasLtMatmul");

cublasStatus_t wrap_matmul PARAMETERS
{
    __typeof__(wrap_matmul) *real = (__typeof__(wrap_matmul) *)st_hook_real(&hook_matmul);
    if (!real || !st_blas_is_wanted())
        return real ? real ARGUMENTS : CUBLAS_STATUS_NOT_INITIALIZED;
    st_blas_call call = {.name = hook_matmul.symbol, .stream = stream, .is_product = true};
    st_product *product = &call.product;
    *product = (st_product){.batch = 1, .math_mode = -1};
    product->a = matrix_of(a, a_layout, product);
    product->b = matrix_of(b, b_layout, product);
    product->c = matrix_of(c, c_layout, product);
    product->d = matrix_of(d, d_layout, product);
    read_operation(product, operation, beta);
    st_blas_begin(&call);
    st_blas_start(&call);
    return st_blas_end(&call, real ARGUMENTS);
}
