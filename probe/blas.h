/* A call of cuBLAS or cuBLASLt as an event. */
#ifndef ST_BLAS_H
#define ST_BLAS_H

#include "probe/work.h"

#include <cublasLt.h>
#include <cublas_v2.h>

/* As stored, before any transposition. */
typedef struct {
    const void *data;
    cudaDataType type;
    int64_t rows, columns, leading, stride;
    bool by_rows;
} st_matrix;

typedef struct {
    cublasOperation_t transpose_a, transpose_b;
    int64_t m, n, k, batch;
    st_matrix a, b, c, d;
    bool reads_c;
    bool by_pointers;       /* each matrix's data is an array, on the device, of `batch` addresses */
    int compute, math_mode; /* -1 where the call has none */
    const void *bias, *auxiliary;
} st_product;

typedef struct {
    const char *name;
    CUstream stream;
    uint32_t wishes; /* 0 inside another library call, or outside steptrace */
    struct steptrace_entry *entry;
    bool is_product, observed;
    st_product product;
    char detail[512]; /* for a call that is no product */
} st_blas_call;

/* Whether it is worth describing the call at all. */
bool st_blas_is_wanted(void);

/* Before the real call: begin, scan anything else, start. After it: end, which returns the status. */
void st_blas_begin(st_blas_call *call);
void st_blas_start(st_blas_call *call);
cublasStatus_t st_blas_end(st_blas_call *call, cublasStatus_t status);

/* Whether a scalar of this type on the host is 0. */
bool st_is_zero(const void *scalar, cudaDataType type);

#endif
