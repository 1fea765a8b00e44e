#include "support.h"

#include "base/text.h"
#include "capture/recorder/pauses.h"

/* Lists the seconds of the first 200 of a silence at which stacks are taken. */
static void assert_stacks_at(st_pauses pauses, const char *expected)
{
    int64_t times[16];
    size_t count = 0;
    for (int64_t silence = 0; silence < 200 && count < ST_COUNT(times); silence++)
        if (st_pauses_want_stacks(&pauses, pauses.since + (double)silence))
            times[count++] = silence;
    assert_string_equal(st_show_list(times, count).text, expected);
}

static void go_on(st_pauses *pauses, int times, double pause, bool is_starting)
{
    for (int i = 0; i < times; i++)
        st_pauses_note_life(pauses, pauses->since + pause, is_starting);
}

TEST(intervals_double_up_to_a_minute)
{
    st_pauses pauses = {0};
    go_on(&pauses, 50, 0.25, false);
    assert_stacks_at(pauses, "[2, 4, 8, 16, 32, 64, 124, 184]");
}

TEST(a_pause_in_every_step_is_no_stall)
{
    st_pauses pauses = {0};
    for (int step = 0; step < 5; step++) {
        go_on(&pauses, 1, 5, false);
        go_on(&pauses, 40, 0.25, false);
    }
    assert_stacks_at(pauses, "[15, 30, 60, 120, 180]");
}

TEST(start_up_and_rare_pauses_are_not_usual)
{
    st_pauses pauses = {0};
    go_on(&pauses, 5, 30, true);
    for (int checkpoint = 0; checkpoint < 5; checkpoint++) {
        go_on(&pauses, 2000, 0.25, false);
        go_on(&pauses, 1, 30, false);
    }
    assert_stacks_at(pauses, "[2, 4, 8, 16, 32, 64, 124, 184]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(intervals_double_up_to_a_minute),
        cmocka_unit_test(a_pause_in_every_step_is_no_stall),
        cmocka_unit_test(start_up_and_rare_pauses_are_not_usual),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
