/* The wrappers of cuBLAS: matrix products in full, and common other calls with their status. */
#include "base/array.h"
#include "probe/blas.h"

#define WRAPPER(name, parameters, arguments, ...) \
    ST_LIBRARY_HOOK(name, cublasStatus_t, (cublasHandle_t handle, ST_UNPACK parameters), "cublas" #name); \
    cublasStatus_t wrap_##name(cublasHandle_t handle, ST_UNPACK parameters) \
    { \
        __typeof__(wrap_##name) *real = (__typeof__(wrap_##name) *)st_hook_real(&hook_##name); \
        if (!real || !handle || !st_blas_is_wanted()) \
            return real ? real(handle, ST_UNPACK arguments) : CUBLAS_STATUS_NOT_INITIALIZED; \
        st_blas_call call = call_on(handle, hook_##name.symbol); \
        __VA_ARGS__; \
        st_blas_start(&call); \
        return st_blas_end(&call, real(handle, ST_UNPACK arguments)); \
    }

/* C has no half type, so the header does not declare the calls that take one. */
#define CHECKED(name, ...) \
    WRAPPER(name, __VA_ARGS__) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(cublas##name), __typeof__(wrap_##name)), #name);

static st_blas_call call_on(cublasHandle_t handle, const char *name)
{
    st_blas_call call = {.name = name};
    __typeof__(cublasGetStream_v2) *get_stream = ST_LIBRARY_FUNCTION(cublasGetStream_v2);
    if (get_stream)
        get_stream(handle, &call.stream);
    return call;
}

static st_matrix stored(st_matrix matrix, cublasOperation_t operation, int64_t rows, int64_t columns)
{
    matrix.rows = operation == CUBLAS_OP_N ? rows : columns;
    matrix.columns = operation == CUBLAS_OP_N ? columns : rows;
    return matrix;
}

static cudaDataType scalar_type(const st_product *product)
{
    bool is_complex = product->c.type == CUDA_C_32F || product->c.type == CUDA_C_64F;
    if (product->compute == CUBLAS_COMPUTE_16F || product->compute == CUBLAS_COMPUTE_16F_PEDANTIC)
        return CUDA_R_16F;
    return is_complex || product->c.type == CUDA_R_64F ? product->c.type : CUDA_R_32F;
}

static void begin_product(st_blas_call *call, cublasHandle_t handle, const void *beta, st_product product)
{
    __typeof__(cublasGetMathMode) *get_math_mode = ST_LIBRARY_FUNCTION(cublasGetMathMode);
    __typeof__(cublasGetPointerMode_v2) *get_pointer_mode = ST_LIBRARY_FUNCTION(cublasGetPointerMode_v2);
    cublasMath_t math = CUBLAS_DEFAULT_MATH;
    cublasPointerMode_t scalars = CUBLAS_POINTER_MODE_DEVICE;
    product.math_mode = get_math_mode && !get_math_mode(handle, &math) ? (int)math : -1;
    if (get_pointer_mode)
        get_pointer_mode(handle, &scalars);
    product.reads_c = scalars != CUBLAS_POINTER_MODE_HOST || !st_is_zero(beta, scalar_type(&product));
    product.a = stored(product.a, product.transpose_a, product.m, product.k);
    product.b = stored(product.b, product.transpose_b, product.k, product.n);
    product.d = product.c = stored(product.c, CUBLAS_OP_N, product.m, product.n);
    call->is_product = true;
    call->product = product;
    st_blas_begin(call);
}

#define SHAPE(Int) cublasOperation_t ta, cublasOperation_t tb, Int m, Int n, Int k
#define MATRIX(data_, type_, leading_, stride_) \
    { \
        .data = (data_), .type = (type_), .leading = (leading_), .stride = (stride_) \
    }
#define PRODUCT(a_type, b_type, c_type, sa, sb, sc, batch_, by_pointers_, compute_) \
    begin_product(&call, handle, beta, \
                  (st_product){.transpose_a = ta, \
                               .transpose_b = tb, \
                               .m = m, \
                               .n = n, \
                               .k = k, \
                               .batch = (batch_), \
                               .a = MATRIX(a, a_type, lda, sa), \
                               .b = MATRIX(b, b_type, ldb, sb), \
                               .c = MATRIX(c, c_type, ldc, sc), \
                               .by_pointers = (by_pointers_), \
                               .compute = (compute_)})

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
// clang-format off
#define TYPED_PRODUCTS(define, X, plain, wide, Int, T, type, compute) \
    define(X##plain##wide, \
           (SHAPE(Int), const T *alpha, const T *a, Int lda, const T *b, Int ldb, const T *beta, T *c, Int ldc), \
           (ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc), \
           PRODUCT(type, type, type, 0, 0, 0, 1, false, compute)) \
    define(X##gemmStridedBatched##wide, \
           (SHAPE(Int), const T *alpha, const T *a, Int lda, long long sa, const T *b, Int ldb, long long sb, \
            const T *beta, T *c, Int ldc, long long sc, Int batch), \
           (ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, batch), \
           PRODUCT(type, type, type, sa, sb, sc, batch, false, compute)) \
    define(X##gemmBatched##wide, \
           (SHAPE(Int), const T *alpha, const T *const *a, Int lda, const T *const *b, Int ldb, const T *beta, \
            T *const *c, Int ldc, Int batch), \
           (ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, batch), \
           PRODUCT(type, type, type, 0, 0, 0, batch, true, compute))

#define EX_TAIL cublasComputeType_t compute, cublasGemmAlgo_t algorithm
#define PRODUCTS(wide, Int) \
    TYPED_PRODUCTS(CHECKED, S, gemm_v2, wide, Int, float, CUDA_R_32F, -1) \
    TYPED_PRODUCTS(CHECKED, D, gemm_v2, wide, Int, double, CUDA_R_64F, -1) \
    TYPED_PRODUCTS(CHECKED, C, gemm_v2, wide, Int, cuComplex, CUDA_C_32F, -1) \
    TYPED_PRODUCTS(CHECKED, Z, gemm_v2, wide, Int, cuDoubleComplex, CUDA_C_64F, -1) \
    TYPED_PRODUCTS(WRAPPER, H, gemm, wide, Int, uint16_t, CUDA_R_16F, CUBLAS_COMPUTE_16F) \
    CHECKED(SgemmEx##wide, \
            (SHAPE(Int), const float *alpha, const void *a, cudaDataType at, Int lda, const void *b, \
             cudaDataType bt, Int ldb, const float *beta, void *c, cudaDataType ct, Int ldc), \
            (ta, tb, m, n, k, alpha, a, at, lda, b, bt, ldb, beta, c, ct, ldc), \
            PRODUCT(at, bt, ct, 0, 0, 0, 1, false, -1)) \
    CHECKED(GemmEx##wide, \
            (SHAPE(Int), const void *alpha, const void *a, cudaDataType at, Int lda, const void *b, \
             cudaDataType bt, Int ldb, const void *beta, void *c, cudaDataType ct, Int ldc, EX_TAIL), \
            (ta, tb, m, n, k, alpha, a, at, lda, b, bt, ldb, beta, c, ct, ldc, compute, algorithm), \
            PRODUCT(at, bt, ct, 0, 0, 0, 1, false, compute)) \
    CHECKED(GemmStridedBatchedEx##wide, \
            (SHAPE(Int), const void *alpha, const void *a, cudaDataType at, Int lda, long long sa, \
             const void *b, cudaDataType bt, Int ldb, long long sb, const void *beta, void *c, \
             cudaDataType ct, Int ldc, long long sc, Int batch, EX_TAIL), \
            (ta, tb, m, n, k, alpha, a, at, lda, sa, b, bt, ldb, sb, beta, c, ct, ldc, sc, batch, compute, \
             algorithm), \
            PRODUCT(at, bt, ct, sa, sb, sc, batch, false, compute)) \
    CHECKED(GemmBatchedEx##wide, \
            (SHAPE(Int), const void *alpha, const void *const *a, cudaDataType at, Int lda, \
             const void *const *b, cudaDataType bt, Int ldb, const void *beta, void *const *c, \
             cudaDataType ct, Int ldc, Int batch, EX_TAIL), \
            (ta, tb, m, n, k, alpha, a, at, lda, b, bt, ldb, beta, c, ct, ldc, batch, compute, algorithm), \
            PRODUCT(at, bt, ct, 0, 0, 0, batch, true, compute))

PRODUCTS(, int)
PRODUCTS(_64, int64_t)
// clang-format on

static void begin_other(st_blas_call *call, const void *first, const void *second, const void *third)
{
    const void *const addresses[] = {first, second, third};
    st_blas_begin(call);
    for (size_t i = 0; i < ST_COUNT(addresses); i++)
        if (addresses[i] && call->entry)
            steptrace_private_scan(call->entry, (const char *[]){"first", "second", "third"}[i],
                                   (uintptr_t)addresses[i]);
}

#define OTHER(first, second, third, ...) \
    snprintf(call.detail, sizeof call.detail, __VA_ARGS__); \
    begin_other(&call, first, second, third)

// clang-format off
#define OTHERS(X, T) \
    CHECKED(X##gemv_v2, \
            (cublasOperation_t ta, int m, int n, const T *alpha, const T *a, int lda, const T *x, int incx, \
             const T *beta, T *y, int incy), \
            (ta, m, n, alpha, a, lda, x, incx, beta, y, incy), \
            OTHER(a, x, y, "{\"m\": %d, \"n\": %d, \"lda\": %d, \"incx\": %d, \"incy\": %d}", m, n, lda, incx, incy)) \
    CHECKED(X##trsm_v2, \
            (cublasSideMode_t side, cublasFillMode_t half, cublasOperation_t ta, cublasDiagType_t diagonal, int m, \
             int n, const T *alpha, const T *a, int lda, T *b, int ldb), \
            (side, half, ta, diagonal, m, n, alpha, a, lda, b, ldb), \
            OTHER(a, b, NULL, "{\"m\": %d, \"n\": %d, \"lda\": %d, \"ldb\": %d}", m, n, lda, ldb)) \
    CHECKED(X##axpy_v2, (int n, const T *alpha, const T *x, int incx, T *y, int incy), (n, alpha, x, incx, y, incy), \
            OTHER(x, y, NULL, "{\"n\": %d, \"incx\": %d, \"incy\": %d}", n, incx, incy)) \
    CHECKED(X##scal_v2, (int n, const T *alpha, T *x, int incx), (n, alpha, x, incx), \
            OTHER(x, NULL, NULL, "{\"n\": %d, \"incx\": %d}", n, incx))
#define DOT(name, T) \
    CHECKED(name, (int n, const T *x, int incx, const T *y, int incy, T *sum), (n, x, incx, y, incy, sum), \
            OTHER(x, y, sum, "{\"n\": %d, \"incx\": %d, \"incy\": %d}", n, incx, incy))

OTHERS(S, float)
OTHERS(D, double)
OTHERS(C, cuComplex)
OTHERS(Z, cuDoubleComplex)
DOT(Sdot_v2, float)
DOT(Ddot_v2, double)
CHECKED(DotEx,
        (int n, const void *x, cudaDataType xt, int incx, const void *y, cudaDataType yt, int incy, void *sum,
         cudaDataType sum_type, cudaDataType compute),
        (n, x, xt, incx, y, yt, incy, sum, sum_type, compute),
        OTHER(x, y, sum, "{\"n\": %d, \"incx\": %d, \"incy\": %d}", n, incx, incy))
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)
