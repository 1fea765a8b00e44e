#include "support.h"

#include "base/text.h"
#include "capture/library/cadence.h"
#include "capture/protocol.h"

#include <stdlib.h>

/* Runs `steps` steps of 0.1 s, and lists those that got a snapshot. */
static void assert_snapshots(st_cadence cadence, int64_t steps, double time, uint64_t size,
                             const char *expected)
{
    cadence.budget = cadence.budget ? cadence.budget : 0.01;
    int64_t taken[32];
    size_t count = 0;
    for (int64_t step = 0; step < steps && count < ST_COUNT(taken); step++) {
        if (st_cadence_is_due(&cadence, step)) {
            st_cadence_note_snapshot(&cadence, step, step ? time : time / 4, step ? size : size / 4);
            taken[count++] = step;
        }
        st_cadence_note_step(&cadence, step, step ? 0.1 : 600); /* start-up must not count */
    }
    assert_string_equal(st_show_list(taken, count).text, expected);
}

TEST(the_users_interval_overrides_the_budget)
{
    assert_snapshots((st_cadence){.every = 3}, 10, 100, 0, "[0, 3, 6, 9]");
}

TEST(a_short_job_has_every_snapshot)
{
    assert_snapshots((st_cadence){0}, 6, 0.01, 0, "[0, 1, 2, 3, 4, 5]");
}

TEST(after_the_allowance_the_interval_is_a_power_of_two)
{
    assert_snapshots((st_cadence){0}, 400, 0.1, 0, "[0, 1, 2, 128, 256, 384]");
}

TEST(a_larger_overhead_budget_shortens_the_interval)
{
    assert_snapshots((st_cadence){.budget = 0.04}, 100, 0.1, 0, "[0, 1, 2, 32, 64, 96]");
}

TEST(records_do_not_outgrow_their_window_unless_a_snapshot_is_larger)
{
    st_cadence cadence = {.step_bytes = 10, .window = 1000, .size = 100};
    assert_snapshots(cadence, 200, 10, 0, "[0, 64, 128, 192]");
    cadence.size = 1000;
    assert_snapshots(cadence, 200, 10, 0, "[0, 128]");
}

TEST(writing_counts_as_cost)
{
    assert_snapshots((st_cadence){0}, 4000, 0, 1000000000, "[0, 1024, 2048, 3072]");
}

/* Ranks whose steps take 0.1 s, and whose snapshots are cheap to stage but slow to write. */

enum {
    RANKS = 4,
    STEPS = 20000,
    SEEDS = 50,
    SETTLED = 2000
};

typedef struct {
    st_cadence cadence;
    int64_t write_steps; /* give or take a half */
    int64_t taken_at[ST_SLOTS], free_at[ST_SLOTS], disk_free_at;
} simulated_rank;

static bool takes_snapshot(simulated_rank *rank, int64_t step, unsigned *seed)
{
    int slot = -1;
    for (int i = 0; i < ST_SLOTS; i++) {
        if (rank->free_at[i] > step)
            st_cadence_note_lag(&rank->cadence, step - rank->taken_at[i]);
        else
            slot = i;
    }
    st_cadence_note_step(&rank->cadence, step, 0.08 + 0.004 * (rand_r(seed) % 11));
    if (!st_cadence_is_due(&rank->cadence, step))
        return false;
    if (slot < 0) {
        st_cadence_note_wait(&rank->cadence, 0.02);
        st_cadence_note_miss(&rank->cadence, 0);
        return false;
    }
    st_cadence_note_snapshot(&rank->cadence, step, 0.0005, 0);
    int64_t duration = (rank->write_steps + 1) / 2 + rand_r(seed) % rank->write_steps;
    rank->taken_at[slot] = step;
    rank->free_at[slot] = rank->disk_free_at =
        (rank->disk_free_at > step ? rank->disk_free_at : step) + duration;
    return true;
}

/* The longest run of steps without a shared snapshot, in the slowest disk's times for one. */
static double longest_gap(unsigned seed, int64_t every)
{
    simulated_rank ranks[RANKS] = {0};
    int64_t slowest = every;
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (simulated_rank){.cadence = {.every = every, .budget = 0.01},
                                    .write_steps = 1 + rand_r(&seed) % (3 << 2 * i)};
        slowest = ranks[i].write_steps > slowest ? ranks[i].write_steps : slowest;
    }
    int64_t longest = 0;
    for (int64_t step = 0, last = 0; step < STEPS; step++) {
        bool shared = true;
        for (int i = 0; i < RANKS; i++)
            shared &= takes_snapshot(&ranks[i], step, &seed);
        longest = step - last > longest ? step - last : longest;
        last = shared ? step : last;
    }
    return (double)longest / (double)slowest;
}

TEST(ranks_with_slow_disks_keep_sharing_snapshots)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        assert_true(longest_gap(seed, 0) <= 6);
        assert_true(longest_gap(seed, 3) <= 10);
    }
}

TEST(the_stride_recovers_with_the_disk)
{
    unsigned seed = 1;
    simulated_rank rank = {.cadence.budget = 0.01, .write_steps = 100};
    int taken[3] = {0};
    for (int64_t step = 0; step < 3 * SETTLED; step++) {
        rank.write_steps = step < SETTLED ? 100 : 1;
        taken[step / SETTLED] += takes_snapshot(&rank, step, &seed);
    }
    assert_in_range(taken[0], SETTLED / 256, SETTLED / 64);
    assert_int_equal(taken[2], SETTLED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_users_interval_overrides_the_budget),
        cmocka_unit_test(a_short_job_has_every_snapshot),
        cmocka_unit_test(after_the_allowance_the_interval_is_a_power_of_two),
        cmocka_unit_test(a_larger_overhead_budget_shortens_the_interval),
        cmocka_unit_test(records_do_not_outgrow_their_window_unless_a_snapshot_is_larger),
        cmocka_unit_test(writing_counts_as_cost),
        cmocka_unit_test(ranks_with_slow_disks_keep_sharing_snapshots),
        cmocka_unit_test(the_stride_recovers_with_the_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
