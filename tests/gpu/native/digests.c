/* The digest kernel against the CPU: digests, statistics and copied bytes, over sizes, alignments, strides
 * and formats, in batches small and large. */
#include "common.h"
#include "device/device.h"

#include <math.h>
#include <string.h>

enum {
    POOL_SIZE = 16 << 20,
    MOST_ITEMS = 600, /* more than one launch takes */
    MOST_DIMENSIONS = 4,
    RANDOM_SHAPES = 40,
};

static const struct {
    const char *dtype;
    size_t item_size;
} formats[] = {
    {"float32", 4},
    {"bfloat16", 2},
    {"float16", 2},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"int64", 8},
    {"uint64", 8},
    {"int32", 4},
    {"uint32", 4},
    {"int16", 2},
    {"uint16", 2},
    {"int8", 1},
    {"uint8", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e8m0fnu", 1},
    {"opaque", 1},
    {"float8_e4m3fn", 1},
};

static _Alignas(16) char host[POOL_SIZE];
static CUdeviceptr pool;
static CUstream stream;
static st_batch_item items[MOST_ITEMS];
static int64_t layouts[MOST_ITEMS][2 * MOST_DIMENSIONS];
static size_t pending, compared, batches;

static int64_t below(int64_t limit)
{
    static uint64_t drawn;
    return (int64_t)((pattern_at(drawn++, 7) >> 16) % (uint64_t)limit);
}

static const char *difference(const st_summary *found, const st_summary *expected)
{
    if (!st_digest_equal(found->digest, expected->digest))
        return "digest";
    if (found->nans != expected->nans || found->positive_infinities != expected->positive_infinities ||
        found->negative_infinities != expected->negative_infinities)
        return "count of non-finite numbers";
    if (st_non_finite(expected) && found->first_bad != expected->first_bad)
        return "first non-finite element";
    if (found->peak != expected->peak)
        return "peak";
    bool close = isfinite(expected->norm) && fabs(found->norm - expected->norm) <= 1e-9 * expected->norm;
    return close || found->norm == expected->norm ? NULL : "norm";
}

static void compare(const st_batch *batch, size_t index)
{
    static _Alignas(16) char bytes[POOL_SIZE];
    const st_batch_item *item = &items[index];
    st_tensor twin = item->tensor;
    size_t offset = (CUdeviceptr)twin.data - pool;
    size_t size = st_tensor_count(&twin) * twin.item_size;
    twin.data = host + offset;
    st_summary expected = st_summarise(&twin, item->number, bytes);
    st_summary found = st_batch_summary(batch, index);
    const char *wrong = difference(&found, &expected);
    if (!wrong && item->keep && size && memcmp(st_batch_bytes(batch, index), bytes, size) != 0)
        wrong = "copy";
    REQUIRE(!wrong, "wrong %s for tensor %zu: format %d, %zu bytes at offset %zu, %zu dimensions", wrong,
            compared, (int)item->number, size, offset, twin.dimensions);
    compared++;
}

static void flush(void)
{
    st_batch *batch = st_batch_launch(items, pending, stream);
    REQUIRE(batch && st_batch_wait(batch), "the batch from tensor %zu did not arrive", compared);
    for (size_t i = 0; i < pending; i++)
        compare(batch, i);
    st_batch_free(batch);
    pending = 0;
    batches++;
}

static void add(size_t format, size_t offset, size_t dimensions, const int64_t *layout)
{
    static const size_t batch_sizes[] = {1, 8, 9, 256, MOST_ITEMS};
    memcpy(layouts[pending], layout, 2 * dimensions * sizeof *layout);
    items[pending] = (st_batch_item){
        .tensor = {(char *)pool + offset, formats[format].item_size, dimensions, layouts[pending]},
        .number = st_number_of(formats[format].dtype),
        .keep = below(3) == 0,
    };
    REQUIRE(st_batch_takes(st_batch_device(), &items[pending].tensor), "the kernel refuses tensor %zu",
            compared + pending);
    if (++pending == batch_sizes[batches % COUNT(batch_sizes)])
        flush();
}

/* The sizes lie around the ends of a chunk, a block and a leaf. */
static void add_dense(size_t format)
{
    static const int64_t sizes[] = {0, 16, 1024, 65536, 3 * 65536, (1 << 20) + 1024};
    static const size_t offsets[] = {0, 1, 2, 4, 8, 15, 16, 520};
    int64_t item_size = (int64_t)formats[format].item_size;
    for (size_t size = 0; size < COUNT(sizes); size++)
        for (size_t offset = 0; offset < COUNT(offsets); offset++)
            for (int64_t extra = size ? -1 : 0; extra <= 1; extra++)
                add(format, offsets[offset], 1, (int64_t[]){sizes[size] / item_size + extra, 1});
}

/* Views with gaps, permuted and broadcast dimensions. All fit the pool. */
static void add_strided(size_t format)
{
    size_t dimensions = 1 + (size_t)below(MOST_DIMENSIONS);
    static const int64_t longest[] = {0, 100000, 300, 40, 14};
    int64_t layout[2 * MOST_DIMENSIONS];
    int64_t stride = 1 + below(3);
    size_t innermost = (size_t)below((int64_t)dimensions);
    for (size_t i = 0; i < dimensions; i++) {
        size_t at = (innermost + i) % dimensions;
        layout[at] = 1 + below(longest[dimensions]);
        layout[dimensions + at] = below(8) ? stride : 0;
        stride = stride * layout[at] + below(3);
    }
    add(format, (size_t)below(64), dimensions, layout);
}

/* Rare non-finite numbers make the quick path give up midway. */
static void sprinkle(void)
{
    static const uint32_t words[] = {0x7f800000, 0xff800000, 0x7fc00000, 0x7c00fc00};
    for (size_t at = 0; at < POOL_SIZE - 100000; at += 4 * (size_t)(1 + below(20000)))
        memcpy(host + at, &words[below(COUNT(words))], sizeof *words);
}

int main(void)
{
    stream = open_device();
    pool = allocate(POOL_SIZE);
    for (int contents = 0; contents < 3; contents++) {
        for (size_t i = 0; i < POOL_SIZE / sizeof(uint64_t); i++) {
            uint64_t word = pattern_at(i, (uint64_t)contents) & (contents ? FINITE_BITS : ANY_BITS);
            memcpy(host + i * sizeof word, &word, sizeof word);
        }
        if (contents == 2)
            sprinkle();
        REQUIRE(st_device_write((void *)pool, host, POOL_SIZE), "cannot write the device's memory");
        for (size_t format = 0; format < COUNT(formats); format++) {
            add_dense(format);
            for (int i = 0; i < RANDOM_SHAPES; i++)
                add_strided(format);
        }
        flush();
    }
    print_figure("tensors", (double)compared);
    return 0;
}
