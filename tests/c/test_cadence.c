#include "support.h"

#include "base/text.h"
#include "capture/library/cadence.h"

/* Runs `steps` steps of 0.1 s, and lists those that got a snapshot. */
static void assert_snapshots(st_cadence cadence, int64_t steps, double time, uint64_t size,
                             const char *expected)
{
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

TEST(writing_counts_as_cost)
{
    assert_snapshots((st_cadence){0}, 4000, 0, 1000000000, "[0, 1024, 2048, 3072]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_users_interval_overrides_the_budget),
        cmocka_unit_test(a_short_job_has_every_snapshot),
        cmocka_unit_test(after_the_allowance_the_interval_is_a_power_of_two),
        cmocka_unit_test(writing_counts_as_cost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
