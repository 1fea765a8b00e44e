#include "support.h"

#include "base/frame.h"
#include "base/text.h"
#include "base/value.h"
#include "capture/protocol.h"
#include "capture/recorder/thinning.h"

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
    st_attempt attempt;
    st_shelf *shelf;
    st_shelf_limits limits;
    int64_t first_anomaly;
} bench;

static bench make_bench(uint64_t bytes, size_t count)
{
    bench made = {.store = {.shown = "trace", .run = "run"}, .limits = {bytes, count}, .first_anomaly = -1};
    assert_non_null(getcwd(made.store.root, sizeof made.store.root));
    assert_int_equal(mkdir("attempt-0", 0700), 0);
    assert_int_equal(mkdir("attempt-0/rank-0", 0700), 0);
    made.shelf = st_attempt_join(&made.attempt, 0);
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
    st_attempt_note_anomaly(&to->attempt, &to->store, ST_BAD_NUMBER, to->first_anomaly);
    assert_true(st_shelf_receive(to->shelf, &to->store, &to->rank, slot, frame_offset, &(st_error){0}));
    assert_true(st_shelf_write(to->shelf, &to->store, &to->rank, slot, &(st_error){0}));
    st_thin_out(&to->attempt, to->shelf, &to->store, &to->rank, to->limits);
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
    st_attempt_free(&done->attempt);
}

TEST(an_unchanged_tensor_is_stored_once)
{
    bench shared = make_bench(UINT64_MAX, 10);
    for (int step = 0; step < 4; step++)
        add_snapshot(&shared, step, TENSOR_SIZE, 255);
    assert_in_range(shared.shelf->size, 5 * TENSOR_SIZE,
                    5 * TENSOR_SIZE + 4 * st_file_charge(ST_FILE_OVERHEAD));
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
        assert_true(small.shelf->size <= small.limits.bytes);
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

TEST(a_rank_that_cannot_see_the_others_keeps_a_ladder)
{
    bench tight = make_bench(0, 0);
    tight.attempt.ranks = 2;
    for (int step = 0; step <= 45; step++)
        add_snapshot(&tight, step, 16, 255);
    assert_kept(&tight, "[0, 16, 32, 40, 42, 44, 45]", NULL);
}

TEST(the_ladder_gives_way_on_a_full_disk)
{
    bench full = make_bench(0, 0);
    full.attempt.ranks = 2;
    for (int step = 0; step <= 45; step++)
        add_snapshot(&full, step, 16, 255);
    full.shelf->snapshots.items[full.shelf->snapshots.count - 1].size = UINT64_MAX;
    st_thin_out(&full.attempt, full.shelf, &full.store, &full.rank, full.limits);
    assert_kept(&full, "[0, 44, 45]", NULL);
}

/* Jobs whose ranks differ in stride, speed and luck, with no budget at all. One rank sees an anomaly. */

enum {
    RANKS = 4,
    STEPS = 2000,
    SEEDS = 12
};

typedef struct {
    st_attempt *node;
    st_shelf *shelf;
    st_store *store;
    int64_t stride, delay; /* its snapshot of step S reaches the disk at time S + delay */
    bool took[STEPS];
} simulated_rank;

typedef struct {
    unsigned seed;
    st_attempt nodes[RANKS];
    st_store stores[RANKS];
    simulated_rank ranks[RANKS];
    int64_t anomaly, slowest; /* rank 0's step, and the longest stride */
} simulation;

static simulation *make_simulation(unsigned seed, int nodes, bool one_directory)
{
    simulation *job = st_allocate(1, sizeof *job);
    job->seed = seed;
    job->anomaly = 500 + rand_r(&job->seed) % 1000;
    for (int i = 0; i < RANKS; i++) {
        simulated_rank *rank = &job->ranks[i];
        st_path path;
        st_path_set(job->stores[i].root, "%u-%d", seed, one_directory ? 0 : i);
        st_path_set(path, "%s/attempt-0", job->stores[i].root);
        mkdir(job->stores[i].root, 0700);
        mkdir(path, 0700);
        rank->node = &job->nodes[i % nodes];
        rank->store = &job->stores[i % nodes];
        rank->node->ranks = RANKS;
        rank->shelf = st_attempt_join(rank->node, i);
        rank->stride = 1 << rand_r(&job->seed) % 7;
        job->slowest = rank->stride > job->slowest ? rank->stride : job->slowest;
    }
    for (int i = 0; i < RANKS; i++)
        job->ranks[i].delay = rand_r(&job->seed) % job->slowest;
    return job;
}

/* Noise in a rank's timings halves or doubles its stride now and then. */
static void advance(simulation *job, int64_t time)
{
    for (int i = 0; i < RANKS; i++) {
        simulated_rank *rank = &job->ranks[i];
        int64_t step = time - rank->delay;
        int noise = rand_r(&job->seed) % 16;
        int64_t stride = noise == 0 ? rank->stride * 2 : noise == 1 ? (rank->stride + 1) / 2 : rank->stride;
        if (step < 0 || step % stride != 0)
            continue;
        rank->took[step] = true;
        ST_ADD(rank->shelf->snapshots, ((st_shelved){.step = step}));
        st_attempt_note_anomaly(rank->node, rank->store, ST_BAD_NUMBER,
                                i == 0 && step > job->anomaly ? job->anomaly : -1);
        st_thin_out(rank->node, rank->shelf, rank->store, &(st_rank){.number = i}, (st_shelf_limits){0});
        assert_in_range(rank->shelf->snapshots.count, 1, 26); /* two ladders */
    }
}

/* The newest step up to `horizon` that every rank took, or that every rank still has. */
static int64_t newest_shared(const simulation *job, int64_t horizon, bool kept)
{
    for (int64_t step = horizon; step > 0; step--) {
        bool shared = true;
        for (int i = 0; i < RANKS && shared; i++)
            shared = job->ranks[i].took[step] && (!kept || st_shelf_find(job->ranks[i].shelf, step));
        if (shared)
            return step;
    }
    return 0;
}

static void free_simulation(simulation *job)
{
    for (int i = 0; i < RANKS; i++)
        st_attempt_free(&job->nodes[i]);
    free(job);
}

TEST(on_one_node_the_last_shared_snapshot_always_stays)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        simulation *job = make_simulation(seed, 1, true);
        for (int64_t time = 0; time < STEPS; time++) {
            int64_t before_anomaly = time < job->anomaly ? time : job->anomaly;
            int64_t shared = newest_shared(job, time, true);
            advance(job, time);
            assert_true(newest_shared(job, time, true) >= shared);
            assert_in_range(time - newest_shared(job, time, true), 0, 3 * job->slowest);
            assert_in_range(before_anomaly - newest_shared(job, before_anomaly, true), 0, 3 * job->slowest);
        }
        assert_int_equal(newest_shared(job, job->anomaly, true), newest_shared(job, job->anomaly, false));
        free_simulation(job);
    }
}

static void simulate_nodes(bool one_directory)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        simulation *job = make_simulation(seed, seed % 2 ? 2 : RANKS, one_directory);
        for (int64_t time = 0; time < STEPS; time++) {
            advance(job, time);
            assert_in_range(time - newest_shared(job, time, true), 0, 3 * job->slowest);
            /* A node that never hears of the anomaly goes on thinning, but stays on the same ladder. */
            int64_t reach = 4 * job->slowest + (one_directory ? 0 : 3 * (time - job->anomaly));
            if (time >= job->anomaly)
                assert_in_range(job->anomaly - newest_shared(job, job->anomaly, true), 0, reach);
        }
        free_simulation(job);
    }
}

TEST(nodes_with_one_directory_share_a_snapshot_from_just_before_an_anomaly)
{
    simulate_nodes(true);
}

TEST(nodes_that_never_talk_share_a_recent_snapshot)
{
    simulate_nodes(false);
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
        SCRATCH_TEST(a_rank_that_cannot_see_the_others_keeps_a_ladder),
        SCRATCH_TEST(the_ladder_gives_way_on_a_full_disk),
        SCRATCH_TEST(on_one_node_the_last_shared_snapshot_always_stays),
        SCRATCH_TEST(nodes_with_one_directory_share_a_snapshot_from_just_before_an_anomaly),
        SCRATCH_TEST(nodes_that_never_talk_share_a_recent_snapshot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
