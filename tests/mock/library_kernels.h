/* The kernels that the mock libraries launch, each with one argument. */
#ifndef MOCK_LIBRARY_KERNELS_H
#define MOCK_LIBRARY_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

#define MOCK_GEMM_KERNEL "mock_sgemm"
#define MOCK_NCCL_KERNEL "ncclDevKernel_Mock"

typedef struct {
    float *data;
    int64_t row_stride, column_stride, batch_stride; /* in elements */
} mock_matrix;

/* d = alpha a b + beta c + bias, where d is m by n. */
typedef struct {
    mock_matrix a, b, c, d;
    const float *bias; /* for each row, or NULL */
    int64_t m, n, k, batches;
    float alpha, beta;
} mock_gemm;

/* `progress` does what it can without waiting, and is true once the plan is finished. */
typedef struct {
    bool (*progress)(void *plan);
    void *plan;
} mock_collective;

#endif
