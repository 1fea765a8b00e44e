#include "support.h"

#include "base/text.h"

#include <stdlib.h>

static void assert_line(const char *text, const char *expected)
{
    char *line = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&line, &size);
    st_line(to, "%s", text);
    fclose(to);
    assert_string_equal(line, expected);
    free(line);
}

TEST(control_characters_and_stray_bytes_are_spelled_out)
{
    assert_line("a\nb\r\t\x7f", "a\\nb\\x0d\\x09\\x7f\n");
    assert_line("\x1b[2J", "\\x1b[2J\n");
    assert_line("\xc2\x9b", "\\x9b\n");
    assert_line("\xc2", "\\xc2\n");
}

TEST(other_text_is_left_alone)
{
    assert_line("", "\n");
    assert_line("100%s of 5 \xc2\xb5s \xe2\x80\x94", "100%s of 5 \xc2\xb5s \xe2\x80\x94\n");
}

TEST(words_are_quoted_only_where_a_shell_needs_it)
{
    char *text = st_quote((const char *[]){"./train.py", "--lr=1e-3", "", "a b", "it's", "$HOME", "*", NULL});
    assert_string_equal(text, "./train.py --lr=1e-3 '' 'a b' 'it'\\''s' '$HOME' '*'");
    free(text);
}

TEST(durations_take_a_fitting_unit)
{
    assert_string_equal(st_show_duration(0.01).text, "1 s");
    assert_string_equal(st_show_duration(119).text, "119 s");
    assert_string_equal(st_show_duration(120).text, "2 min");
    assert_string_equal(st_show_duration(7200).text, "2 h");
}

TEST(a_long_list_stays_in_its_buffer)
{
    assert_string_equal(st_show_list(NULL, 0).text, "[]");
    assert_string_equal(st_show_list((int64_t[]){2, -3}, 2).text, "[2, -3]");
    int64_t numbers[64];
    for (size_t i = 0; i < ST_COUNT(numbers); i++)
        numbers[i] = INT64_MIN;
    st_short shown = st_show_list(numbers, ST_COUNT(numbers));
    assert_contains(shown.text, "[-9223372036854775808, ");
    assert_contains(shown.text, "]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(control_characters_and_stray_bytes_are_spelled_out),
        cmocka_unit_test(other_text_is_left_alone),
        cmocka_unit_test(words_are_quoted_only_where_a_shell_needs_it),
        cmocka_unit_test(durations_take_a_fitting_unit),
        cmocka_unit_test(a_long_list_stays_in_its_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
