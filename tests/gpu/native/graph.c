/* A kernel, its digest and a marker are captured in a graph, whose replays must match eager launches. */
#include "common.h"
#include "device/device.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum {
    WORDS = 50000,
    ROUNDS = 3,
    PAGE = 4096,
    MARK = 77,
    PATIENCE = 10 /* seconds */
};

static CUstream stream;
static CUdeviceptr data;
static _Atomic uint32_t *marker;

static st_batch *enqueue(void)
{
    uint64_t count = WORDS;
    launch_wide("suite_scramble", stream, (void *[]){&data, &count});
    st_batch_item item = {.tensor = {(void *)data, 8, 1, (int64_t[]){WORDS, 1}}, .number = ST_I64};
    st_batch *batch = st_batch_launch(&item, 1, stream);
    REQUIRE(batch, "the driver refused the digest");
    CHECK(cuStreamWriteValue32(stream, (CUdeviceptr)marker, MARK, 0));
    return batch;
}

/* The marker alone says that the digest is there: nothing synchronises before it is read. */
static st_digest await_digest(const st_batch *batch)
{
    for (double began = seconds(); *marker != MARK;)
        REQUIRE(seconds() - began < PATIENCE, "the marker was never written");
    *marker = 0;
    st_digest digest = st_batch_summary(batch, 0).digest;
    static uint64_t copy[WORDS];
    REQUIRE(st_device_read(copy, (void *)data, sizeof copy), "cannot read the device's memory");
    REQUIRE(st_digest_equal(digest, st_digest_bytes(copy, sizeof copy)), "a digest differs from the CPU's");
    return digest;
}

int main(void)
{
    stream = open_device();
    data = allocate(WORDS * sizeof(uint64_t));
    marker = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(marker != MAP_FAILED && st_device_pin((void *)marker, PAGE), "cannot pin the marker");
    st_digest eager[ROUNDS];
    fill(stream, data, WORDS * sizeof(uint64_t), 1, ANY_BITS);
    for (int round = 0; round < ROUNDS; round++) {
        st_batch *batch = enqueue();
        eager[round] = await_digest(batch);
        st_batch_free(batch);
    }
    REQUIRE(!st_digest_equal(eager[0], eager[1]), "the kernel changed nothing");

    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE(st_device_is_capturing(stream), "the capture went unnoticed");
    st_batch *captured = enqueue();
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    fill(stream, data, WORDS * sizeof(uint64_t), 1, ANY_BITS);
    CHECK(cuStreamSynchronize(stream));
    REQUIRE(*marker == 0 && !st_batch_has_arrived(captured), "captured work ran at once");
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(cuGraphLaunch(executable, stream));
        REQUIRE(st_digest_equal(await_digest(captured), eager[round]), "replay %d differs", round);
    }
    return 0;
}
