#include "probe/blas.h"

#include "base/array.h"
#include "base/log.h"
#include "device/device.h"

#include <stdlib.h>

enum {
    MOST_RECORDED_FAILURES = 64,
};

typedef struct {
    const char *name;
    size_t size;
} element;

static _Thread_local bool inside;

static element element_of(cudaDataType type)
{
    static const element elements[] = {
        [CUDA_R_32F] = {"float32", 4},
        [CUDA_R_64F] = {"float64", 8},
        [CUDA_R_16F] = {"float16", 2},
        [CUDA_R_16BF] = {"bfloat16", 2},
        [CUDA_C_32F] = {"complex64", 8},
        [CUDA_C_64F] = {"complex128", 16},
        [CUDA_C_16F] = {"complex32", 4},
        [CUDA_R_8I] = {"int8", 1},
        [CUDA_R_8U] = {"uint8", 1},
        [CUDA_R_32I] = {"int32", 4},
        [CUDA_R_8F_E4M3] = {"float8_e4m3fn", 1},
        [CUDA_R_8F_E5M2] = {"float8_e5m2", 1},
    };
    return (size_t)type < ST_COUNT(elements) && elements[type].name ? elements[type] : (element){"other", 0};
}

bool st_is_zero(const void *scalar, cudaDataType type)
{
    size_t size = element_of(type).size;
    size_t zeros = 0;
    while (scalar && zeros < size && ((const char *)scalar)[zeros] == 0)
        zeros++;
    return size && zeros == size;
}

bool st_blas_is_wanted(void)
{
    return !inside && steptrace_private_wishes();
}

static void describe(st_blas_call *call)
{
    const st_product *p = &call->product;
    if (call->is_product)
        snprintf(call->detail, sizeof call->detail,
                 "{\"m\": %" PRId64 ", \"n\": %" PRId64 ", \"k\": %" PRId64 ", \"batch\": %" PRId64
                 ", \"transpose\": \"%c%c\", \"lda\": %" PRId64 ", \"ldb\": %" PRId64 ", \"ldc\": %" PRId64
                 ", \"types\": [\"%s\", \"%s\", \"%s\"], \"compute_type\": %d, \"math_mode\": %d"
                 ", \"alignment\": [%u, %u, %u]}",
                 p->m, p->n, p->k, p->batch, "NTC?"[p->transpose_a & 3], "NTC?"[p->transpose_b & 3],
                 p -> a.leading, p->b.leading, p->d.leading, element_of(p->a.type).name,
                 element_of(p->b.type).name, element_of(p->d.type).name, p->compute, p->math_mode,
                 st_alignment_of((uintptr_t)p->a.data), st_alignment_of((uintptr_t)p->b.data),
                 st_alignment_of((uintptr_t)p->d.data));
    steptrace_private_describe(call->entry, call->detail);
}

/* Only a blocking replay can read the array. */
static bool scan_pointers(const st_blas_call *call, const char *label, const st_matrix *matrix)
{
    size_t count = call->product.batch > 0 ? (size_t)call->product.batch : 0;
    uintptr_t *addresses = call->wishes & ST_PROBE_BLOCKING ? calloc(count + 1, sizeof *addresses) : NULL;
    bool known = addresses && st_device_read(addresses, matrix->data, count * sizeof *addresses);
    for (size_t i = 0; known && i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s[%zu]", label, i);
        known = steptrace_private_scan(call->entry, name, addresses[i]);
    }
    free(addresses);
    return known;
}

static void add_matrix(st_blas_call *call, const char *label, uint32_t role, const st_matrix *matrix)
{
    element each = element_of(matrix->type);
    int64_t outer = matrix->by_rows ? matrix->rows : matrix->columns;
    int64_t inner = matrix->by_rows ? matrix->columns : matrix->rows;
    /* A leading dimension that is too small is refused by the call, and the matrix is then taken as dense. */
    int64_t leading = matrix->leading < inner ? inner : matrix->leading;
    int64_t batch = matrix->stride ? call->product.batch : 1;
    int64_t layouts[2][6] = {{outer, inner, leading, 1}, {batch, outer, inner, matrix->stride, leading, 1}};
    st_tensor tensor = {(void *)matrix->data, each.size, batch == 1 ? 2 : 3, layouts[batch != 1]};
    if (call->product.by_pointers)
        call->observed &= role == STEPTRACE_WRITE || scan_pointers(call, label, matrix);
    else
        call->observed &= each.size ? steptrace_private_operand(call->entry, label, role, each.name, &tensor)
                                    : role == STEPTRACE_WRITE;
}

void st_blas_begin(st_blas_call *call)
{
    call->wishes = st_wishes_for(call->stream);
    call->observed = true;
    if (!(call->wishes & ST_PROBE_EVENTS))
        return;
    call->entry = steptrace_private_begin(STEPTRACE_LIBRARY, call->name, call->stream);
    const st_product *product = &call->product;
    if (!call->is_product)
        return;
    add_matrix(call, "A", STEPTRACE_READ, &product->a);
    add_matrix(call, "B", STEPTRACE_READ, &product->b);
    if (product->reads_c || product->by_pointers)
        add_matrix(call, "C", STEPTRACE_READ, &product->c);
    if (!steptrace_private_is_nested(call->entry))
        steptrace_private_scan(call->entry, "bias", (uintptr_t)product->bias);
    steptrace_private_scan(call->entry, "auxiliary", (uintptr_t)product->auxiliary);
}

void st_blas_start(st_blas_call *call)
{
    if (call->entry)
        describe(call);
    steptrace_start(call->entry);
    inside = true;
}

static const char *status_name(cublasStatus_t status)
{
    __typeof__(cublasLtGetStatusName) *name = ST_LIBRARY_FUNCTION(cublasLtGetStatusName);
    name = name ? name : ST_LIBRARY_FUNCTION(cublasGetStatusName);
    return name ? name(status) : "a cuBLAS error";
}

cublasStatus_t st_blas_end(st_blas_call *call, cublasStatus_t status)
{
    static _Atomic int recorded;
    inside = false;
    if (call->entry && call->is_product)
        add_matrix(call, "result", STEPTRACE_WRITE, &call->product.d);
    if (!call->entry && call->wishes && status != CUBLAS_STATUS_SUCCESS &&
        !st_status_invites_retry(status_name(status)) && recorded++ < MOST_RECORDED_FAILURES) {
        call->entry = steptrace_private_begin(STEPTRACE_LIBRARY, call->name, call->stream);
        describe(call);
    }
    uint32_t flags = (status ? STEPTRACE_FAILED : 0) | (call->observed ? 0 : STEPTRACE_UNOBSERVED);
    steptrace_commit(call->entry, flags, status && call->entry ? status_name(status) : NULL);
    return status;
}
