/* The digest's speed in bytes a second, beside what the device's memory gives a copy and a plain read. */
#include "common.h"
#include "device/device.h"

#include <math.h>

#define SIZE ((size_t)4 << 30)

enum {
    ROUNDS = 12
};

static CUstream stream;
static CUdeviceptr data;
static st_batch *batch;

/* Half is read and half is written, so that SIZE bytes cross the memory bus. */
static void copy(void)
{
    CHECK(cuMemcpyDtoDAsync(data, data + SIZE / 2, SIZE / 2, stream));
}

static void read_plainly(void)
{
    uint64_t count = SIZE / 16;
    launch_wide("suite_read", stream, (void *[]){&data, &count});
}

static void digest(st_number number)
{
    size_t item_size = st_number_size(number);
    st_batch_item item = {.tensor = {(void *)data, item_size, 1, (int64_t[]){(int64_t)(SIZE / item_size), 1}},
                          .number = number};
    st_batch_free(batch);
    batch = st_batch_launch(&item, 1, stream);
    REQUIRE(batch, "the driver refused the digest");
}

static void digest_float32(void)
{
    digest(ST_F32);
}

static void digest_bfloat16(void)
{
    digest(ST_BF16);
}

/* The best round, by the device's clock. Work queued ahead keeps the host's latency out of it. */
static void measure(const char *name, void (*work)(void))
{
    CUevent began = NULL;
    CUevent ended = NULL;
    CHECK(cuEventCreate(&began, CU_EVENT_DEFAULT));
    CHECK(cuEventCreate(&ended, CU_EVENT_DEFAULT));
    float best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        float milliseconds = 0;
        fill(stream, data, SIZE, 1, FINITE_BITS);
        read_plainly();
        CHECK(cuEventRecord(began, stream));
        work();
        CHECK(cuEventRecord(ended, stream));
        CHECK(cuEventSynchronize(ended));
        CHECK(cuEventElapsedTime(&milliseconds, began, ended));
        best = milliseconds < best ? milliseconds : best;
    }
    print_figure(name, (double)SIZE / best * 1e3);
}

static double attribute(CUdevice_attribute which)
{
    CUdevice device = 0;
    int value = 0;
    CHECK(cuCtxGetDevice(&device));
    CHECK(cuDeviceGetAttribute(&value, which, device));
    return value;
}

int main(void)
{
    stream = open_device();
    data = allocate(SIZE);
    /* The clock is in kHz and the width in bits, and data moves on both edges. */
    print_figure("nominal", attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * 1e3 * 2 *
                                attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
    measure("copy", copy);
    measure("read", read_plainly);
    measure("float32", digest_float32);
    measure("bfloat16", digest_bfloat16);
    REQUIRE(st_batch_has_arrived(batch), "the last digest did not arrive");
    st_summary summary = st_batch_summary(batch, 0);
    REQUIRE(summary.norm > 0 && !st_non_finite(&summary), "the digest did not measure the data");
    return 0;
}
