#include "support.h"

#include "base/value.h"
#include "store/verify.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* HDF5 1.10 leaks when it gives up on damaged metadata. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libhdf5";
}

static st_store store_here(void)
{
    st_store store = {.shown = "trace", .run = "0123456789abcdef0123456789abcdef"};
    assert_non_null(getcwd(store.root, sizeof store.root));
    return store;
}

static bool write_sample(const st_store *store, const char *name, int64_t entries)
{
    st_log log = {0};
    for (int64_t step = 0; step < entries; step++)
        add_sample_entry(&log, step);
    bool written = st_file_write(store, name, &log, log.bytes.items, false, &(st_error){0});
    st_log_free(&log);
    return written;
}

static void assert_file(st_store *store, const char *name, size_t entries)
{
    st_log log = {0};
    assert_true(st_file_read(store, name, &log, &(st_error){0}));
    assert_sample_entries(&log, entries);
    st_log_free(&log);
}

static void assert_damaged(st_store *store, const char *name, const char *message)
{
    st_log log = {0};
    st_error error = {0};
    assert_false(st_file_read(store, name, &log, &error) && st_blobs_check(&log, &error));
    assert_true(error.damage);
    assert_contains(error.text, message);
    st_log_free(&log);
}

TEST(a_log_comes_back_from_a_private_file)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 3));
    assert_true(write_sample(&store, "empty.h5", 0));
    assert_file(&store, "a.h5", 3);
    assert_file(&store, "empty.h5", 0);
    struct stat status;
    assert_int_equal(stat("a.h5", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

TEST(every_flipped_byte_is_caught)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 2));
    int file = open("a.h5", O_RDWR);
    for (size_t at = 0, size = file_size(file); at < size; at++) {
        flip_bits(file, at, 1U << at % 8);
        assert_damaged(&store, "a.h5", "a.h5");
        flip_bits(file, at, 1U << at % 8);
    }
    close(file);
    assert_file(&store, "a.h5", 2);
}

TEST(every_other_length_is_caught)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 2));
    int file = open("a.h5", O_RDWR);
    size_t whole = file_size(file);
    for (size_t size = whole + 2; size-- > 0;) {
        assert_int_equal(ftruncate(file, (off_t)size), 0);
        if (size != whole)
            assert_damaged(&store, "a.h5", "trace/a.h5 is damaged");
    }
    close(file);
}

TEST(a_renamed_file_is_refused)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 1));
    assert_int_equal(rename("a.h5", "b.h5"), 0);
    assert_damaged(&store, "b.h5", "it was written as a.h5");
}

TEST(a_file_of_another_run_is_refused)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 1));
    store.run[0] = 'f';
    assert_damaged(&store, "a.h5", "it belongs to another run");
}

TEST(a_file_is_never_replaced)
{
    st_store store = store_here();
    assert_true(write_sample(&store, "a.h5", 1));
    assert_false(write_sample(&store, "a.h5", 2));
    assert_file(&store, "a.h5", 1);
    glob_t found;
    assert_int_equal(glob("*.partial", 0, NULL, &found), GLOB_NOMATCH);
    globfree(&found);
}

/* `problem` is NULL for a sound trace. */
static void assert_verified(size_t files, const char *problem)
{
    st_trace trace;
    st_verification result = {0};
    st_error error = {0};
    assert_true(st_trace_open(&trace, "trace", &error));
    assert_true(st_verify(&result, &trace, &error));
    assert_int_equal(result.files, files);
    assert_int_equal(result.problems.count, problem != NULL);
    for (size_t i = 0; problem && i < result.problems.count; i++)
        assert_contains(result.problems.items[i], problem);
    st_strings_free(&result.problems);
    st_trace_close(&trace);
}

#define SNAPSHOT "attempt-0/rank-0/snapshot-000000000.h5"

TEST(verify_names_a_damaged_or_missing_file)
{
    st_store store;
    st_log run = {0};
    st_error error = {0};
    int lock = -1;
    add_sample_entry(&run, 0);
    assert_true(st_trace_create(&store, "trace", &run, &lock, &error));
    st_log_free(&run);
    assert_int_equal(mkdir("trace/attempt-0", 0700), 0);
    assert_int_equal(mkdir("trace/attempt-0/rank-0", 0700), 0);
    assert_true(write_sample(&store, SNAPSHOT, 1));
    assert_true(st_trace_end(&store, 0, 0, &error));
    close(lock);
    assert_verified(3, NULL);

    int file = open("trace/" SNAPSHOT, O_RDWR);
    flip_bits(file, file_size(file) - 1, 1);
    close(file);
    assert_verified(3, SNAPSHOT " is damaged");

    assert_int_equal(unlink("trace/" SNAPSHOT), 0);
    assert_verified(2, SNAPSHOT " is missing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_log_comes_back_from_a_private_file),   SCRATCH_TEST(every_flipped_byte_is_caught),
        SCRATCH_TEST(every_other_length_is_caught),           SCRATCH_TEST(a_renamed_file_is_refused),
        SCRATCH_TEST(a_file_of_another_run_is_refused),       SCRATCH_TEST(a_file_is_never_replaced),
        SCRATCH_TEST(verify_names_a_damaged_or_missing_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
