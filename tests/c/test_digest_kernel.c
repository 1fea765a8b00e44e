/* The CUDA kernel's own source, run over lanes.h and compared with the CPU's digest. */
#include "lanes.h"
#include "support.h"

#include "base/leaf.h"
#include "device/digest_launch.h"

#include <math.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void steptrace_digest_few(st_digest_few batch);
void steptrace_digest_many(st_digest_many batch);

/* A tensor in memory of exactly its extent, so that ASan sees a stray access. */
typedef struct {
    st_walk walk;
    st_number number;
    char *memory, *copy;
} sample;

static uint64_t draw(uint64_t limit)
{
    static uint64_t draws;
    draws++;
    return st_hash(&draws, sizeof draws, 0) % limit;
}

static size_t leaves_of(const sample *input)
{
    return (input->walk.size + ST_LEAF_SIZE - 1) / ST_LEAF_SIZE;
}

/* Leaves only the elements readable, as far as ASan's grain of eight bytes allows. */
static void poison_gaps(const sample *input, const st_tensor *tensor, size_t size)
{
    ASAN_POISON_MEMORY_REGION(input->memory, size);
    for (uint64_t i = 0; i < input->walk.size / tensor->item_size; i++) {
        int64_t coordinates[STEPTRACE_MAX_DIMENSIONS];
        st_tensor_coordinates(tensor, i, coordinates);
        ASAN_UNPOISON_MEMORY_REGION(st_tensor_at(tensor, coordinates), tensor->item_size);
    }
}

/* Random finite numbers, whose lowest address is `shift` bytes past a multiple of 16. */
static sample make_view(st_number number, st_tensor tensor, size_t shift)
{
    size_t extent = st_tensor_extent(&tensor);
    sample input = {.number = number, .memory = st_allocate(shift + extent, 1)};
    char *lowest = input.memory + shift;
    uint64_t bits = 0;
    for (size_t i = 0; i < extent; i++, bits >>= 8) {
        bits = i % 8 ? bits : draw(UINT64_MAX);
        lowest[i] = (char)bits;
    }
    for (size_t i = 0, step = st_number_size(number); st_number_is_float(number) && i < extent; i += step)
        if (!(fabs(st_number_read(number, lowest + i)) < 1e150))
            lowest[i + step - 1] = 0x3c;
    for (size_t i = 0; i < tensor.dimensions; i++)
        if (tensor.layout[tensor.dimensions + i] < 0)
            lowest -=
                (tensor.layout[i] - 1) * tensor.layout[tensor.dimensions + i] * (int64_t)tensor.item_size;
    tensor.data = lowest;
    st_walk_init(&input.walk, &tensor);
    if (!st_walk_is_dense(&input.walk))
        poison_gaps(&input, &tensor, shift + extent);
    input.copy = st_allocate(input.walk.size, 1);
    return input;
}

static sample make_dense(st_number number, size_t size, size_t shift)
{
    size_t item_size = st_number_size(number);
    int64_t layout[] = {(int64_t)((size + item_size - 1) / item_size), 1};
    return make_view(number, (st_tensor){NULL, item_size, 1, layout}, shift);
}

static void free_sample(sample *input)
{
    free(input->memory);
    free(input->copy);
}

static st_digest_tensor describe(const sample *input, size_t first_leaf)
{
    const st_walk *walk = &input->walk;
    st_digest_tensor tensor = {.data = (uintptr_t)walk->data,
                               .copy = (uintptr_t)input->copy,
                               .size = walk->size,
                               .first_leaf = first_leaf,
                               .number = input->number,
                               .item_size = walk->item_size,
                               .loops = walk->loops};
    assert_in_range(walk->loops, 1, ST_DIGEST_LOOPS);
    memcpy(tensor.counts, walk->counts, walk->loops * sizeof *walk->counts);
    memcpy(tensor.strides, walk->strides, walk->loops * sizeof *walk->strides);
    return tensor;
}

static void call_few(const void *batch)
{
    steptrace_digest_few(*(const st_digest_few *)batch);
}

static void call_many(const void *batch)
{
    steptrace_digest_many(*(const st_digest_many *)batch);
}

/* Uses the smaller kernel that takes the batch. The caller frees the rows. */
static st_digest_result *launch(const sample *inputs, size_t count)
{
    st_digest_few few = {.count = count};
    st_digest_many many = {.count = count};
    bool fits = count <= ST_DIGEST_FEW;
    size_t leaves = 0;
    for (size_t i = 0; i < count; leaves += leaves_of(&inputs[i++]))
        (fits ? few.tensors : many.tensors)[i] = describe(&inputs[i], leaves);
    st_digest_result *rows = st_allocate(leaves, sizeof *rows);
    memset(rows, 0xee, leaves * sizeof *rows);
    few.results = many.results = (uintptr_t)rows;
    lanes_launch(leaves, ST_DIGEST_THREADS, fits ? call_few : call_many, fits ? (void *)&few : &many);
    return rows;
}

static void assert_close(double found, double expected, double tolerance)
{
    if (found != expected && !(isfinite(expected) && fabs(found - expected) <= tolerance * expected))
        fail_msg("%a is not %a", found, expected);
}

static void assert_row(const sample *input, size_t start, const st_digest_result *row)
{
    static char bytes[ST_LEAF_SIZE];
    size_t size = input->walk.size - start < ST_LEAF_SIZE ? input->walk.size - start : ST_LEAF_SIZE;
    memset(bytes, 0, st_leaf_padded(size));
    st_walk_gather(&input->walk, start, size, bytes);
    st_leaf expected;
    st_leaf_baseline(bytes, size, input->number, &expected);
    assert_int_equal(row->hash, expected.hash);
    assert_close(row->squares, expected.squares, 1e-12);
    assert_close(row->peak, expected.peak, 0);
    assert_int_equal(row->nans, expected.nans);
    assert_int_equal(row->positive_infinities, expected.positive_infinities);
    assert_int_equal(row->negative_infinities, expected.negative_infinities);
    assert_int_equal(row->first_bad, expected.first_bad);
    assert_memory_equal(&row->head, bytes, sizeof row->head);
    if (input->copy)
        assert_int_equal(memcmp(input->copy + start, bytes, size), 0);
}

/* Frees the samples. */
static void check_batch(sample *inputs, size_t count)
{
    st_digest_result *rows = launch(inputs, count);
    const st_digest_result *row = rows;
    for (size_t i = 0; i < count; i++) {
        for (size_t start = 0; start < inputs[i].walk.size; start += ST_LEAF_SIZE)
            assert_row(&inputs[i], start, row++);
        free_sample(&inputs[i]);
    }
    free(rows);
}

static void check(sample input)
{
    check_batch(&input, 1);
}

static st_digest root_of(const sample *input)
{
    st_digest_result *rows = launch(input, 1);
    uint64_t *hashes = st_allocate(leaves_of(input), sizeof *hashes);
    for (size_t i = 0; i < leaves_of(input); i++)
        hashes[i] = rows[i].hash;
    XXH128_hash_t root = XXH3_128bits_withSeed(hashes, leaves_of(input) * sizeof *hashes, input->walk.size);
    free(hashes);
    free(rows);
    return (st_digest){root.high64, root.low64};
}

static st_digest digest_by_kernel(const void *bytes, size_t size)
{
    if (size == 0) /* has no leaves, so nothing is launched */
        return st_digest_bytes(bytes, size);
    sample input = {.number = ST_OPAQUE};
    st_walk_init(&input.walk, &(st_tensor){(void *)bytes, 1, 1, (int64_t[]){(int64_t)size, 1}});
    return root_of(&input);
}

TEST(digests_match_the_vectors)
{
    assert_digest_vectors(digest_by_kernel);
}

TEST(every_format_is_measured)
{
    for (st_number number = ST_OPAQUE; number <= ST_F64; number++) {
        check(make_dense(number, 1, 0));
        check(make_dense(number, 9 * ST_LEAF_BLOCK + 48, 0));
        check(make_dense(number, ST_LEAF_SIZE + 24, 0));
    }
}

TEST(padding_does_not_count_in_a_format_without_zero)
{
    sample input = make_dense(ST_E8M0, 1, 0);
    input.walk.data[0] = 0;
    check(input);
}

TEST(any_size_is_read_at_any_alignment)
{
    for (size_t shift = 0; shift < 16; shift++) {
        check(make_dense(ST_U8, 1 + shift, 0));
        check(make_dense(ST_F64, 1 + draw(3000), shift));
        check(make_dense(ST_F16 + draw(3), 16 * (1 + draw(ST_LEAF_SIZE / 12)), 0));
        check(make_dense(draw(ST_F64 + 1), 1 + draw(ST_LEAF_SIZE * 3 / 2), shift));
    }
}

/* A tensor holds a short run of bit patterns, so that large numbers do not hide a wrong small one. */
TEST(every_narrow_float_is_read_alike)
{
    for (st_number number = ST_E4M3FN; number <= ST_BF16; number++) {
        for (unsigned top = 0; top < 256; top += 8) {
            sample input = make_dense(number, 2048 * st_number_size(number), 0);
            for (size_t i = 0; i < 2048; i++) {
                unsigned bits = number >= ST_F16 ? top * 256 + i : top + i % 8;
                memcpy(input.walk.data + i * input.walk.item_size, &bits, input.walk.item_size);
            }
            check(input);
        }
    }
}

TEST(subnormal_numbers_count)
{
    for (st_number number = ST_F16; number <= ST_F32; number++) {
        for (size_t shift = 0; shift < 2; shift++) {
            sample input = make_dense(number, 64, shift);
            for (size_t i = 0; i < 64; i++)
                input.walk.data[i] = (char)(i % st_number_size(number) ? 0 : i);
            check(input);
        }
    }
}

/* A NaN, then the two infinities where the format has them. */
static const uint64_t non_finite[][3] = {
    [ST_E4M3FN] = {0x7f, 0xff, 0x7f},
    [ST_E4M3FNUZ] = {0x80, 0x80, 0x80},
    [ST_E5M2] = {0xfd, 0x7c, 0xfc},
    [ST_E5M2FNUZ] = {0x80, 0x80, 0x80},
    [ST_E8M0] = {0xff, 0xff, 0xff},
    [ST_F16] = {0x7c01, 0x7c00, 0xfc00},
    [ST_BF16] = {0xff81, 0x7f80, 0xff80},
    [ST_F32] = {0x7f800001, 0x7f800000, 0xff800000},
    [ST_F64] = {0xfff0000000000001, 0x7ff0000000000000, 0xfff0000000000000},
};

static void plant(const sample *input, size_t position, size_t kind)
{
    size_t size = input->walk.item_size;
    memcpy(input->walk.data + position * size, &non_finite[input->number][kind], size);
}

TEST(non_finite_numbers_are_counted_and_located)
{
    for (st_number number = ST_E4M3FN; number <= ST_F64; number++) {
        size_t count = ST_LEAF_SIZE / st_number_size(number);
        sample inputs[5];
        for (size_t i = 0; i < ST_COUNT(inputs); i++)
            inputs[i] = make_dense(number, ST_LEAF_SIZE, 0);
        plant(&inputs[0], draw(count), 0);
        plant(&inputs[1], count - 1, 1);
        plant(&inputs[2], 0, 2);
        for (size_t i = 0; i < 100; i++)
            plant(&inputs[3], draw(count), draw(3));
        for (size_t i = 0; i < count; i++)
            plant(&inputs[4], i, 0);
        check_batch(inputs, ST_COUNT(inputs));
    }
}

static void check_view(size_t dimensions, const int64_t *layout)
{
    const st_number numbers[] = {ST_U8, ST_BF16, ST_F32, ST_I64, ST_F64};
    for (size_t i = 0; i < ST_COUNT(numbers); i++) {
        st_tensor tensor = {NULL, (size_t)1 << i, dimensions, layout};
        check(make_view(numbers[i], tensor, 0));
        check(make_view(numbers[i], tensor, 1 + draw(15)));
    }
}

TEST(gaps_are_left_out)
{
    check_view(1, (int64_t[]){512, 3});
    check_view(2, (int64_t[]){101, 90, 128, 1});
    check_view(2, (int64_t[]){7, 33, 2, 40});
    check_view(5, (int64_t[]){3, 2, 5, 4, 7, 2000, 700, 100, 20, 2});
}

TEST(strides_may_be_zero_or_negative)
{
    check_view(1, (int64_t[]){5008, 0});
    check_view(3, (int64_t[]){10, 7, 37, 37, 0, 1});
    check_view(2, (int64_t[]){9, 48, 64, -1});
    check_view(2, (int64_t[]){9, 48, -64, 1});
}

static void call_last_block(const void *batch)
{
    st_digest_few few = *(const st_digest_few *)batch;
    few.tensors[0].first_leaf = -(uint32_t)(few.tensors[0].size / ST_LEAF_SIZE); /* wraps block 0 to it */
    steptrace_digest_few(few);
}

TEST(positions_pass_32_bits)
{
    sample input = make_dense(ST_U8, 1001, 0);
    free(input.copy);
    input.copy = NULL;
    st_walk_init(&input.walk, &(st_tensor){input.memory, 1, 2, (int64_t[]){5000000, 1001, 0, 1}});
    _Alignas(16) st_digest_result row;
    st_digest_few few = {(uintptr_t)&row, 1, {describe(&input, 0)}};
    lanes_launch(1, ST_DIGEST_THREADS, call_last_block, &few);
    assert_row(&input, (leaves_of(&input) - 1) * ST_LEAF_SIZE, &row);
    free_sample(&input);
}

TEST(each_block_of_a_batch_finds_its_tensor)
{
    static sample inputs[ST_DIGEST_MANY];
    const size_t counts[] = {2, 3, ST_DIGEST_FEW, ST_DIGEST_FEW + 1, ST_DIGEST_MANY};
    for (size_t i = 0; i < ST_COUNT(counts); i++) {
        for (size_t j = 0; j < counts[i]; j++) {
            size_t size = j % 64 == 1 ? 2 * ST_LEAF_SIZE + 16 : 1 + draw(200);
            inputs[j] = make_dense(draw(ST_F64 + 1), size, draw(2) * draw(16));
            if (draw(2)) {
                free(inputs[j].copy);
                inputs[j].copy = NULL;
            }
        }
        check_batch(inputs, counts[i]);
    }
}

TEST(the_order_of_warps_changes_nothing)
{
    sample input = make_dense(ST_F32, ST_LEAF_SIZE, 0);
    st_digest_result *first = launch(&input, 1);
    st_digest_result *second = launch(&input, 1);
    assert_memory_equal(first, second, sizeof *first);
    free(second);
    free(first);
    free_sample(&input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digests_match_the_vectors),
        cmocka_unit_test(every_format_is_measured),
        cmocka_unit_test(padding_does_not_count_in_a_format_without_zero),
        cmocka_unit_test(any_size_is_read_at_any_alignment),
        cmocka_unit_test(every_narrow_float_is_read_alike),
        cmocka_unit_test(subnormal_numbers_count),
        cmocka_unit_test(non_finite_numbers_are_counted_and_located),
        cmocka_unit_test(gaps_are_left_out),
        cmocka_unit_test(strides_may_be_zero_or_negative),
        cmocka_unit_test(positions_pass_32_bits),
        cmocka_unit_test(each_block_of_a_batch_finds_its_tensor),
        cmocka_unit_test(the_order_of_warps_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
