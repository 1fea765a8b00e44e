#include "support.h"

#include "bisect/align.h"

/* A letter is an event of that name, '|' ends a step, and a digit is a point from that line of code. */
static st_log parse(const char *entries)
{
    st_log log = {0};
    for (int64_t step = 0; *entries; step += *entries++ == '|') {
        st_string text = st_log_intern(&log, (char[]){*entries, '\0'});
        st_entry entry = {
            .step = step, .kind = STEPTRACE_OPERATOR, .name = text, .line = (int32_t)log.entries.count};
        if (*entries == '|')
            entry.kind = STEPTRACE_UPDATE;
        else if (*entries <= '9')
            entry = (st_entry){.step = step, .kind = STEPTRACE_CALL, .code = text};
        st_log_add_entry(&log, entry);
    }
    return log;
}

static void assert_paired(const char *entries, const size_t *twins, const char *others,
                          const size_t *other_twins, const char *expected)
{
    char paired[32] = {0};
    for (size_t i = 0; entries[i]; i++) {
        paired[i] = (char)(twins[i] == ST_NONE ? '.' : others[twins[i]]);
        assert_true(twins[i] == ST_NONE || other_twins[twins[i]] == i);
    }
    assert_string_equal(paired, expected);
}

/* The expected strings have each entry's twin, or a dot. */
static void assert_aligned(const char *a, const char *b, const char *a_expected, const char *b_expected)
{
    st_log a_log = parse(a);
    st_log b_log = parse(b);
    size_t a_twins[32];
    size_t b_twins[32];
    st_align_events(&a_log, &b_log, a_twins, b_twins);
    assert_paired(a, a_twins, b, b_twins, a_expected);
    assert_paired(b, b_twins, a, a_twins, b_expected);
    st_log_free(&a_log);
    st_log_free(&b_log);
}

TEST(equal_events_pair_up_and_points_do_not)
{
    assert_aligned("a1bc", "abc", "a.bc", "abc");
}

TEST(extra_and_missing_events_are_skipped)
{
    assert_aligned("abcde", "abxycde", "abcde", "ab..cde");
    assert_aligned("xabcy", "abc", ".abc.", "abc");
    assert_aligned("abxcde", "abyzcde", "ab.cde", "ab..cde");
    assert_aligned("axb", "ab", "a.b", "ab");
}

TEST(one_equal_event_is_not_enough_to_rejoin)
{
    assert_aligned("abcde", "axbybcde", "abcde", "a...bcde");
}

TEST(unrelated_events_stay_alone)
{
    assert_aligned("abc", "xyz", "...", "...");
    assert_aligned("abc", "", "...", "");
}

TEST(events_pair_only_within_a_step)
{
    assert_aligned("abc|de", "ab|cde", "ab..de", "ab..de");
}

static size_t twin_of(const char *a, size_t index, const char *b)
{
    st_log a_log = parse(a);
    st_log b_log = parse(b);
    const st_entry *twin = st_twin_point(&a_log, &a_log.entries.items[index], &b_log);
    size_t found = twin ? st_log_index(&b_log, twin) : ST_NONE;
    st_log_free(&a_log);
    st_log_free(&b_log);
    return found;
}

TEST(points_pair_by_position_and_then_by_line)
{
    assert_int_equal(twin_of("12", 1, "34"), 1);
    assert_int_equal(twin_of("12", 1, "132"), 2);
    assert_int_equal(twin_of("132", 1, "12"), ST_NONE);
    assert_int_equal(twin_of("1|1", 2, "11|1"), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_events_pair_up_and_points_do_not),
        cmocka_unit_test(extra_and_missing_events_are_skipped),
        cmocka_unit_test(one_equal_event_is_not_enough_to_rejoin),
        cmocka_unit_test(unrelated_events_stay_alone),
        cmocka_unit_test(events_pair_only_within_a_step),
        cmocka_unit_test(points_pair_by_position_and_then_by_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
