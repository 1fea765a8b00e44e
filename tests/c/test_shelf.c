#include "support.h"

#include "base/frame.h"
#include "base/text.h"
#include "base/value.h"
#include "capture/protocol.h"
#include "capture/recorder/shelf.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    TENSOR_SIZE = 65536
};

typedef struct {
    st_store store;
    st_rank rank;
    st_shelf shelf;
    st_shelf_limits limits;
    int64_t first_anomaly;
} bench;

static bench make_bench(uint64_t bytes, size_t count)
{
    bench made = {.store = {.shown = "trace", .run = "run"}, .limits = {bytes, count}, .first_anomaly = -1};
    assert_non_null(getcwd(made.store.root, sizeof made.store.root));
    assert_int_equal(mkdir("attempt-0", 0700), 0);
    assert_int_equal(mkdir("attempt-0/rank-0", 0700), 0);
    return made;
}

static void stage_tensor(st_log *log, int slot, const char *name, size_t size, int fill)
{
    char *bytes = memset(st_allocate(size, 1), fill, size);
    st_value value = {.summary.digest = st_digest_bytes(bytes, size),
                      .name = st_log_intern(log, name),
                      .role = STEPTRACE_WEIGHT,
                      .flags = STEPTRACE_STORE,
                      .item_size = 1,
                      .dimensions = 1};
    st_log_add_value(log, value, (int64_t[]){(int64_t)size, 1});
    st_log_add_blob(log, (st_blob){value.summary.digest, size, file_size(slot),
                                   .file = st_log_intern(log, ST_SLOT_FILE)});
    assert_true(st_write_all(slot, bytes, size));
    free(bytes);
}

/* A snapshot of a tensor that is filled with the step's number and one that is filled with `frozen`. */
static void add_snapshot(bench *to, int step, size_t frozen_size, int frozen)
{
    int slot = memfd_create("slot", 0);
    st_log log = {0};
    st_log_add_entry(&log, (st_entry){.step = step, .kind = STEPTRACE_SNAPSHOT});
    stage_tensor(&log, slot, "trained", TENSOR_SIZE, step);
    stage_tensor(&log, slot, "frozen", frozen_size, frozen);
    size_t frame_offset = file_size(slot);
    assert_true(st_frame_write(slot, &log));
    assert_true(st_shelf_add(&to->shelf, &to->store, &to->rank, slot, frame_offset, to->limits,
                             to->first_anomaly, &(st_error){0}));
    st_log_free(&log);
    close(slot);
}

/* Frees the bench. Each snapshot on disk must be whole, and name its frozen tensor's holder in `holders`. */
static void assert_kept(bench *done, const char *steps, const char *holders)
{
    st_error error = {0};
    st_numbers found = {0};
    assert_true(st_rank_list(&done->store, &done->rank, &error));
    assert_string_equal(st_show_list(done->rank.snapshots.items, done->rank.snapshots.count).text, steps);
    for (size_t i = 0; i < done->rank.snapshots.count; i++) {
        st_log log = {0};
        assert_true(st_snapshot_read(&done->store, &done->rank, done->rank.snapshots.items[i], &log, &error));
        assert_true(st_blobs_check(&log, &error));
        const st_value *frozen = st_value_find(&log, log.entries.items, STEPTRACE_WEIGHT, "frozen");
        const char *path = st_log_text(&log, st_log_blob(&log, frozen->summary.digest)->file);
        ST_ADD(found, strtoll(strrchr(path, '-') + 1, NULL, 10));
        st_log_free(&log);
    }
    assert_string_equal(st_show_list(found.items, found.count).text, holders ? holders : steps);
    free(found.items);
    st_rank_free(&done->rank);
    st_shelf_free(&done->shelf);
}

TEST(an_unchanged_tensor_is_stored_once)
{
    bench shared = make_bench(UINT64_MAX, 10);
    for (int step = 0; step < 4; step++)
        add_snapshot(&shared, step, TENSOR_SIZE, 255);
    assert_in_range(shared.shelf.size, 5 * TENSOR_SIZE, 5 * TENSOR_SIZE + 4096);
    assert_kept(&shared, "[0, 1, 2, 3]", "[0, 0, 0, 0]");
}

TEST(a_small_saving_does_not_tie_files_together)
{
    bench apart = make_bench(UINT64_MAX, 10);
    for (int step = 0; step < 3; step++)
        add_snapshot(&apart, step, TENSOR_SIZE / 16, 255);
    assert_kept(&apart, "[0, 1, 2]", NULL);
}

TEST(a_snapshot_stays_while_it_is_shared)
{
    bench tight = make_bench(UINT64_MAX, 1);
    for (int step = 0; step < 8; step++)
        add_snapshot(&tight, step, TENSOR_SIZE, step < 1 ? 253 : step < 3 ? 254 : 255);
    assert_kept(&tight, "[0, 3, 6, 7]", "[0, 3, 3, 3]");
}

TEST(old_snapshots_thin_out_to_round_steps)
{
    bench counted = make_bench(UINT64_MAX, 6);
    for (int step = 0; step <= 29; step++)
        add_snapshot(&counted, step, 16, 255);
    assert_kept(&counted, "[0, 16, 24, 26, 28, 29]", NULL);
}

TEST(the_byte_budget_holds)
{
    bench small = make_bench(5 * (uint64_t)TENSOR_SIZE, 100);
    for (int step = 0; step <= 10; step++) {
        add_snapshot(&small, step, 16, 255);
        assert_true(small.shelf.size <= small.limits.bytes);
    }
    assert_kept(&small, "[0, 8, 9, 10]", NULL);
}

TEST(two_snapshots_stay_at_the_first_anomaly)
{
    bench tight = make_bench(0, 0);
    for (int step = 0; step <= 12; step++) {
        tight.first_anomaly = step > 5 ? 5 : -1;
        add_snapshot(&tight, step, 16, 255);
    }
    assert_kept(&tight, "[0, 4, 5, 11, 12]", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(an_unchanged_tensor_is_stored_once),
        SCRATCH_TEST(a_small_saving_does_not_tie_files_together),
        SCRATCH_TEST(a_snapshot_stays_while_it_is_shared),
        SCRATCH_TEST(old_snapshots_thin_out_to_round_steps),
        SCRATCH_TEST(the_byte_budget_holds),
        SCRATCH_TEST(two_snapshots_stay_at_the_first_anomaly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
