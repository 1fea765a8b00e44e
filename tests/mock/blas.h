/* What the mocks of cuBLAS and cuBLASLt share. */
#ifndef MOCK_BLAS_H
#define MOCK_BLAS_H

#include "client.h"
#include "library_kernels.h"

#include <cublas_v2.h>

static inline const char *mock_status_name(cublasStatus_t status)
{
#define STATUS(name) [CUBLAS_STATUS_##name] = "CUBLAS_STATUS_" #name
    static const char *const names[] = {
        STATUS(SUCCESS),       STATUS(NOT_INITIALIZED), STATUS(ALLOC_FAILED),     STATUS(INVALID_VALUE),
        STATUS(ARCH_MISMATCH), STATUS(MAPPING_ERROR),   STATUS(EXECUTION_FAILED), STATUS(INTERNAL_ERROR),
        STATUS(NOT_SUPPORTED), STATUS(LICENSE_ERROR),
    };
    return (size_t)status < sizeof names / sizeof *names && names[status] ? names[status] : "<unknown>";
}

static inline mock_matrix mock_column_major(const void *data, bool transposed, int64_t ld,
                                            int64_t batch_stride)
{
    return (mock_matrix){(float *)data, transposed ? ld : 1, transposed ? 1 : ld, batch_stride};
}

static inline cublasStatus_t mock_launch_status(CUresult result)
{
    return result ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

#endif
