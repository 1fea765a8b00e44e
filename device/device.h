/* What the rest of steptrace needs of a GPU, without CUDA's types. Calls act on the calling thread's
 * context, load no driver that the job has not loaded, and may come from any thread. */
#ifndef ST_DEVICE_H
#define ST_DEVICE_H

#include "base/digest.h"

/* Rounds up to what the digest kernel stores at once. */
static inline size_t st_device_align(size_t size)
{
    return (size + 15) / 16 * 16;
}

/* Whether the job has loaded the driver and this thread has a context. */
bool st_device_is_present(void);

/* Nothing may be added to a stream that is being captured into a graph. */
bool st_device_is_capturing(void *stream);

/* The driver's allocation around an address. */
bool st_device_find_allocation(uintptr_t address, uintptr_t *start, size_t *size);

void st_device_fill(void *device, int byte, size_t size, void *stream);
void st_device_wait(void *stream);
bool st_device_synchronise(void);

/* These two wait for all of the context's work first. */
bool st_device_read(void *host, const void *device, size_t size);
bool st_device_write(void *device, const void *host, size_t size);

/* Changes when the context is reset, which unpins all memory. */
uint64_t st_device_context_id(void);

/* Lets the device reach host memory at the same address. */
bool st_device_pin(void *memory, size_t size);
void st_device_unpin(void *memory);

typedef struct {
    st_tensor tensor;
    char *copy; /* takes its bytes, unless it is NULL: pinned memory, aligned to 16 */
    st_number number;
    bool keep;    /* or the batch fetches them into its own memory */
    bool overlap; /* `copy` may be filled beside the stream's later work, until st_device_await_copies */
} st_batch_item;

/* Digests of device tensors that are on their way to the host. */
typedef struct st_batch st_batch;

/* The device on which this thread's batches run, or -1 if the digest kernel does not run here. */
int st_batch_device(void);

/* Whether the tensor is on that device, and the kernel can walk it. */
bool st_batch_takes(int device, const st_tensor *tensor);

/* Queues the work behind what `stream` holds, and does not wait. NULL if the driver refuses. */
st_batch *st_batch_launch(const st_batch_item *items, size_t count, void *stream);

/* Blocks until the launching thread's stream has run. False if the context is ruined. */
bool st_batch_wait(const st_batch *batch);

/* Asks the driver whether the batch can still arrive: NULL if so, and otherwise the error's name. */
const char *st_batch_fault(const st_batch *batch);

/* The rest never call the driver, so they work in a ruined context and in a thread without one. */
bool st_batch_has_arrived(const st_batch *batch);
st_summary st_batch_summary(const st_batch *batch, size_t item);
double st_batch_first_number(const st_batch *batch, size_t item);
const void *st_batch_bytes(const st_batch *batch, size_t item);
void st_batch_free(st_batch *batch);

/* Makes `stream` wait for the overlapped copies. */
void st_device_await_copies(void *stream);
void *st_device_copy_stream(void);

#endif
