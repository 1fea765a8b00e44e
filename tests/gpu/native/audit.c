/* A library that lists the kernels that ran, from CUPTI's activity records. */
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BUFFER_SIZE = 8 << 20
};

static FILE *list;

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = calloc(1, BUFFER_SIZE);
    *size = *buffer ? BUFFER_SIZE : 0;
    *most_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                 size_t used)
{
    (void)context, (void)stream, (void)size;
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        const CUpti_ActivityKernel10 *kernel = (const CUpti_ActivityKernel10 *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            fprintf(list, "%u %s\n", kernel->correlationId, kernel->name);
    }
    free(buffer);
}

/* Each kernel becomes a line of `path`: the number of the call that launched it, and its symbol. Both
 * functions return 0 on success. */
__attribute__((visibility("default"))) int audit_begin(const char *path)
{
    list = fopen(path, "we");
    return !list || cuptiActivityRegisterCallbacks(give_buffer, take_buffer) ||
           cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

__attribute__((visibility("default"))) int audit_end(void)
{
    return cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ||
           cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) || fflush(list);
}
