/* Stands in for this folder in a build without CUDA. No batch is ever made. */
#include "base/text.h"
#include "device/checkup.h"
#include "device/device.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define LEFT_OUT \
    "left out of this build, which needs nvcc 13 with cublasLt.h and nccl.h for it: kernels are not " \
    "observed, and PyTorch's CUDA tensors are copied to the host"

/* pip hides what the build said, so a job that has loaded the driver is told. */
bool st_device_is_present(void)
{
    static atomic_flag asked = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&asked) && dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD))
        st_say("the CUDA path was " LEFT_OUT ". Next: install steptrace from a wheel, or where nvcc is");
    return false;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)
// clang-format off
bool st_device_is_capturing(void *stream) { return false; }
bool st_device_find_allocation(uintptr_t address, uintptr_t *start, size_t *size) { return false; }
void st_device_fill(void *device, int byte, size_t size, void *stream) {}
void st_device_wait(void *stream) {}
bool st_device_synchronise(void) { return false; }
bool st_device_read(void *host, const void *device, size_t size) { return false; }
bool st_device_write(void *device, const void *host, size_t size) { return false; }
bool st_device_pin(void *memory, size_t size) { return false; }
void st_device_unpin(void *memory) {}
void st_device_await_copies(void *stream) {}
void *st_device_copy_stream(void) { return NULL; }
uint64_t st_device_context_id(void) { return 0; }
int st_batch_device(void) { return -1; }
bool st_batch_takes(int device, const st_tensor *tensor) { return false; }
st_batch *st_batch_launch(const st_batch_item *items, size_t count, void *stream) { return NULL; }
bool st_batch_wait(const st_batch *batch) { return false; }
const char *st_batch_fault(const st_batch *batch) { return NULL; }
bool st_batch_has_arrived(const st_batch *batch) { return false; }
st_summary st_batch_summary(const st_batch *batch, size_t item) { return (st_summary){.norm = 0}; }
double st_batch_first_number(const st_batch *batch, size_t item) { return 0; }
const void *st_batch_bytes(const st_batch *batch, size_t item) { return NULL; }
void st_batch_free(st_batch *batch) {}
// clang-format on

void st_device_check(st_checks *checks, const char *probe, const char *prefix)
{
    ST_ADD(*checks, ((st_check){"CUDA path", ST_ABSENT, st_format(LEFT_OUT)}));
}
// NOLINTEND(misc-unused-parameters)
