/* A child copies 8 GiB from the device into a memfd as a snapshot would, ruins its context and is killed.
 * The parent, which never starts the driver, then reads every word. */
#include "common.h"
#include "device/device.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE ((size_t)8 << 30)

enum {
    PARTS = 32,
    LAST_SEED = 2
};

static char *map(int descriptor, int protection)
{
    char *memory = mmap(NULL, SIZE, protection, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    REQUIRE(memory != MAP_FAILED, "cannot map the memfd: %s", strerror(errno));
    return memory;
}

/* Returns the seconds that it took. */
static double snapshot(CUstream stream, CUdeviceptr data, char *slot)
{
    const int64_t layout[] = {SIZE / PARTS / sizeof(float), 1};
    st_batch_item items[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        items[i] = (st_batch_item){.tensor = {(char *)data + i * (SIZE / PARTS), sizeof(float), 1, layout},
                                   .number = ST_F32,
                                   .copy = slot + i * (SIZE / PARTS),
                                   .overlap = true};
    CHECK(cuStreamSynchronize(stream));
    double began = seconds();
    st_batch *batch = st_batch_launch(items, PARTS, stream);
    REQUIRE(batch && st_batch_wait(batch), "the snapshot did not arrive");
    st_batch_free(batch);
    return seconds() - began;
}

static _Noreturn void train(int descriptor)
{
    CUstream stream = open_device();
    CUdeviceptr data = allocate(SIZE);
    double began = seconds();
    char *slot = map(descriptor, PROT_READ | PROT_WRITE);
    REQUIRE(st_device_pin(slot, SIZE), "the memfd cannot be registered");
    print_figure("registration", seconds() - began);
    for (uint64_t seed = 1; seed <= LAST_SEED; seed++) {
        fill(stream, data, SIZE, seed, FINITE_BITS);
        print_figure("rate", (double)SIZE / snapshot(stream, data, slot));
    }
    CHECK(launch_single(kernel_named("suite_store"), stream, 0));
    REQUIRE(cuStreamSynchronize(stream) != CUDA_SUCCESS, "the kernel did not fault");
    raise(SIGKILL);
    _exit(1);
}

int main(void)
{
    int descriptor = memfd_create("snapshot", 0);
    REQUIRE(descriptor >= 0 && ftruncate(descriptor, SIZE) == 0, "no memfd: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0)
        train(descriptor);
    int status = 0;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child, "no child: %s", strerror(errno));
    if (WIFEXITED(status))
        return 1; /* it has said why */
    REQUIRE(WTERMSIG(status) == SIGKILL, "the child died of signal %d", WTERMSIG(status));
    const uint64_t *words = (const uint64_t *)map(descriptor, PROT_READ);
    for (size_t i = 0; i < SIZE / sizeof *words; i++)
        REQUIRE(words[i] == (pattern_at(i, LAST_SEED) & FINITE_BITS), "word %zu is wrong", i);
    return 0;
}
