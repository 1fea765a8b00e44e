#include "support.h"

#include "base/leaf.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

TEST(digests_match_the_vectors)
{
    assert_digest_vectors(st_digest_bytes);
}

static void assert_like_baseline(st_leaf_function *variant, st_copying_function *copying)
{
    static _Alignas(ST_COPY_ALIGNMENT) char copy[ST_LEAF_SIZE];
    unsigned char *bytes = make_pattern(ST_LEAF_SIZE + 1);
    for (int finite = 0; finite < 2; finite++) {
        for (st_number number = ST_OPAQUE; number <= ST_F64; number++) {
            for (size_t size = ST_LEAF_BLOCK; size <= ST_LEAF_SIZE; size *= 8) {
                st_leaf expected;
                st_leaf found;
                st_leaf_baseline(bytes + 1, size, number, &expected);
                variant(bytes + 1, size, number, &found);
                assert_memory_equal(&found, &expected, sizeof found);
                if (size < ST_LEAF_SIZE)
                    continue;
                memset(copy, 0, sizeof copy);
                copying(bytes + 1, copy, number, &found);
                assert_memory_equal(&found, &expected, sizeof found);
                assert_memory_equal(copy, bytes + 1, sizeof copy);
            }
        }
        for (size_t i = 0; i <= ST_LEAF_SIZE; i++)
            bytes[i] &= 0xbf; /* no exponent is all ones now, so the vector paths run */
    }
    free(bytes);
}

TEST(instruction_sets_agree)
{
    assert_like_baseline(st_leaf_baseline, st_leaf_baseline_copying);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        assert_like_baseline(st_leaf_avx2, st_leaf_avx2_copying);
    if (__builtin_cpu_supports("avx512bw"))
        assert_like_baseline(st_leaf_avx512, st_leaf_avx512_copying);
#endif
}

/* `order` lists the three dimensions as they should be stored, outermost first. */
static void pack(const st_tensor *tensor, const int *order, char *to)
{
    const int64_t *shape = tensor->layout;
    const int64_t *strides = tensor->layout + 3;
    for (int64_t i = 0; i < shape[order[0]]; i++) {
        for (int64_t j = 0; j < shape[order[1]]; j++) {
            for (int64_t k = 0; k < shape[order[2]]; k++, to += tensor->item_size) {
                int64_t at = i * strides[order[0]] + j * strides[order[1]] + k * strides[order[2]];
                memcpy(to, (char *)tensor->data + at * tensor->item_size, tensor->item_size);
            }
        }
    }
}

/* Also checks the fused copy, for several item sizes, aligned and not. */
static void assert_stored_as(const int64_t *layout, const int *order)
{
    const st_number numbers[] = {ST_U8, ST_BF16, ST_F32, ST_F64};
    for (size_t i = 0; i < 2 * ST_COUNT(numbers); i++) {
        st_number number = numbers[i / 2];
        st_tensor tensor = {NULL, st_number_size(number), 3, layout};
        unsigned char *memory = make_pattern(st_tensor_extent(&tensor));
        tensor.data = memory + i % 2;
        size_t count = st_tensor_count(&tensor);
        char *packed = st_allocate(count, tensor.item_size);
        char *copy = st_allocate(count, tensor.item_size);
        pack(&tensor, order, packed);
        st_summary expected = summarise_array(packed, count, number);
        st_summary found = st_summarise(&tensor, number, copy);
        assert_memory_equal(&found, &expected, sizeof found);
        assert_memory_equal(copy, packed, count * tensor.item_size);
        free(copy);
        free(packed);
        free(memory);
    }
}

TEST(a_contiguous_tensor_is_its_bytes)
{
    assert_stored_as((int64_t[]){7, 100, 101, 10100, 101, 1}, (int[]){0, 1, 2});
    assert_stored_as((int64_t[]){1, 9, 1, 77, 1, 500}, (int[]){0, 1, 2});
}

TEST(gaps_are_left_out)
{
    assert_stored_as((int64_t[]){7, 100, 101, 13000, 128, 1}, (int[]){0, 1, 2});
    assert_stored_as((int64_t[]){7, 100, 101, 20200, 202, 2}, (int[]){0, 1, 2});
}

TEST(a_transposed_view_is_read_in_memory_order)
{
    assert_stored_as((int64_t[]){101, 7, 100, 1, 10100, 101}, (int[]){1, 2, 0});
    assert_stored_as((int64_t[]){101, 100, 7, 1, 128, 13000}, (int[]){2, 1, 0});
}

TEST(broadcast_dimensions_come_first)
{
    assert_stored_as((int64_t[]){100, 7, 101, 101, 0, 1}, (int[]){1, 0, 2});
    assert_stored_as((int64_t[]){2, 3, 4, 0, 0, 0}, (int[]){0, 1, 2});
}

TEST(an_empty_tensor_is_not_read)
{
    st_summary summary = st_summarise(&(st_tensor){NULL, 4, 2, (int64_t[]){3, 0, 1, 1}}, ST_F32, NULL);
    assert_true(st_digest_equal(summary.digest, st_digest_bytes("", 0)));
    assert_true(summary.norm == 0);
}

enum {
    THREADS = 3
};

typedef struct {
    void (*work)(void *);
    void *argument;
} task;

static unsigned parallel_runs;

static void *run_task(void *argument)
{
    const task *job = argument;
    job->work(job->argument);
    return NULL;
}

static void run_in_threads(void (*work)(void *), void *argument, unsigned threads, unsigned flags)
{
    assert_int_equal(threads, THREADS);
    assert_int_equal(flags, 0);
    task job = {work, argument};
    pthread_t started[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&started[i], NULL, run_task, &job), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(started[i], NULL), 0);
    parallel_runs++;
}

TEST(threads_change_nothing)
{
    size_t size = 540 * (size_t)ST_LEAF_SIZE + 12; /* two batches of leaves */
    unsigned char *bytes = make_pattern(size);
    char *copy = st_allocate(size, 1);
    memset(bytes + 530 * (size_t)ST_LEAF_SIZE, 0xff, 4);
    st_tensor tensor = {bytes, 4, 1, (int64_t[]){(int64_t)size / 4, 1}};
    st_summary serial = st_summarise(&tensor, ST_F32, NULL);
    st_digest_use_threads(run_in_threads, THREADS);
    st_summary threaded = st_summarise(&tensor, ST_F32, copy);
    st_digest_use_threads(NULL, 0);
    assert_int_equal(parallel_runs, 2);
    assert_memory_equal(&threaded, &serial, sizeof serial);
    assert_int_equal(memcmp(copy, bytes, size), 0);
    free(copy);
    free(bytes);
}

TEST(spare_threads_get_only_large_tensors)
{
    size_t size = 6 << 20; /* enough for THREADS */
    unsigned char *bytes = make_pattern(size);
    st_digest large = st_digest_bytes(bytes, size);
    parallel_runs = 0;
    st_digest_use_spare_threads(run_in_threads, THREADS);
    st_digest_bytes(bytes, 1 << 20);
    assert_int_equal(parallel_runs, 0);
    st_digest shared = st_digest_bytes(bytes, size);
    st_digest_use_spare_threads(NULL, 0);
    assert_int_equal(parallel_runs, 1);
    assert_memory_equal(&shared, &large, sizeof large);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digests_match_the_vectors),
        cmocka_unit_test(instruction_sets_agree),
        cmocka_unit_test(a_contiguous_tensor_is_its_bytes),
        cmocka_unit_test(gaps_are_left_out),
        cmocka_unit_test(a_transposed_view_is_read_in_memory_order),
        cmocka_unit_test(broadcast_dimensions_come_first),
        cmocka_unit_test(an_empty_tensor_is_not_read),
        cmocka_unit_test(threads_change_nothing),
        cmocka_unit_test(spare_threads_get_only_large_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
