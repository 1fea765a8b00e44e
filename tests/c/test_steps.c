#include "support.h"

#include "base/steps.h"

#include <stdlib.h>

TEST(a_count_is_digits_alone)
{
    int64_t count = -1;
    assert_true(st_parse_count("014", &count));
    assert_int_equal(count, 14);
    const char *bad[] = {
        "", "-1", "+1", " 1", "1 ", "1.5", "0x10", "9223372036854775807", "99999999999999999999"};
    for (size_t i = 0; i < ST_COUNT(bad); i++)
        assert_false(st_parse_count(bad[i], &count));
}

TEST(a_bad_variable_counts_as_missing)
{
    setenv("TEST_COUNT", "12", 1);
    assert_int_equal(st_environment_count("TEST_COUNT", 7), 12);
    setenv("TEST_COUNT", "twelve", 1);
    assert_int_equal(st_environment_count("TEST_COUNT", 7), 7);
    unsetenv("TEST_COUNT");
    assert_int_equal(st_environment_count("TEST_COUNT", 7), 7);
}

TEST(ranges_include_both_ends)
{
    assert_true(st_steps_valid("10-12,20, 0"));
    for (int64_t step = 0; step < 30; step++) {
        assert_int_equal(st_steps_contain("10-12,20, 0", step),
                         step == 0 || (step >= 10 && step <= 12) || step == 20);
        assert_true(st_steps_contain("all", step));
    }
}

TEST(a_malformed_set_contains_nothing)
{
    const char *bad[] = {"", ",", "1,", ",1", "1-", "-1", "2-1", "1-2-3", "1 2", "1,x", "all,1"};
    for (size_t i = 0; i < ST_COUNT(bad); i++) {
        assert_false(st_steps_valid(bad[i]));
        assert_false(st_steps_contain(bad[i], 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_count_is_digits_alone),
        cmocka_unit_test(a_bad_variable_counts_as_missing),
        cmocka_unit_test(ranges_include_both_ends),
        cmocka_unit_test(a_malformed_set_contains_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
