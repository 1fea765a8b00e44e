#include "support.h"

#include <math.h>
#include <stdlib.h>

static void assert_finite_part(st_summary summary, double norm, double peak)
{
    if (summary.norm != norm || summary.peak != peak)
        fail_msg("norm %a and peak %a, not %a and %a", summary.norm, summary.peak, norm, peak);
}

static void assert_bad(st_summary summary, int nans, int positive, int negative, size_t first)
{
    assert_int_equal(summary.nans, nans);
    assert_int_equal(summary.positive_infinities, positive);
    assert_int_equal(summary.negative_infinities, negative);
    assert_int_equal(summary.first_bad, first);
}

/* `numbers` are 3, -4, -inf, NaN, inf and inf. */
static void assert_mixed(const void *numbers, st_number number)
{
    assert_finite_part(summarise_array(numbers, 2, number), 5, 4);
    assert_bad(summarise_array(numbers, 2, number), 0, 0, 0, 0);
    assert_finite_part(summarise_array(numbers, 6, number), 5, 4);
    assert_bad(summarise_array(numbers, 6, number), 1, 2, 1, 2);
}

TEST(non_finite_numbers_are_counted_apart)
{
    assert_mixed((float[]){3, -4, -INFINITY, NAN, INFINITY, INFINITY}, ST_F32);
    assert_mixed((double[]){3, -4, -INFINITY, NAN, INFINITY, INFINITY}, ST_F64);
    assert_mixed((uint16_t[]){0x4200, 0xc400, 0xfc00, 0x7e00, 0x7c00, 0x7c00}, ST_F16);
    assert_mixed((uint16_t[]){0x4040, 0xc080, 0xff80, 0x7fc0, 0x7f80, 0x7f80}, ST_BF16);
    assert_mixed((uint8_t[]){0x42, 0xc4, 0xfc, 0x7e, 0x7c, 0x7c}, ST_E5M2);
}

TEST(a_leaf_that_is_seen_again_is_measured_as_what_it_is_now)
{
    enum {
        COUNT = 16384
    };
    static float numbers[COUNT];
    numbers[9] = -2;
    for (int again = 0; again < 2; again++) {
        assert_finite_part(summarise_array(numbers, COUNT, ST_F32), 2, 2);
        assert_finite_part(summarise_array(numbers, COUNT, ST_I32), 0x1p30, 0x1p30);
    }
    numbers[5] = INFINITY;
    for (int again = 0; again < 2; again++)
        assert_bad(summarise_array(numbers, COUNT, ST_F32), 0, 1, 0, 5);
}

TEST(leaves_add_up)
{
    size_t count = 90002;
    float *numbers = st_allocate(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = -0x1p100F; /* its square overflows a float */
    numbers[40000] = INFINITY;
    numbers[count - 1] = NAN;
    st_summary summary = summarise_array(numbers, count, ST_F32);
    assert_finite_part(summary, 300 * 0x1p100, 0x1p100);
    assert_bad(summary, 1, 1, 0, 40000);
    free(numbers);
}

TEST(first_bad_leads_back_to_coordinates)
{
    st_tensor transposed = {(float[]){0, 0, NAN, 0, 0, 0}, 4, 2, (int64_t[]){3, 2, 1, 3}};
    int64_t coordinates[2];
    st_tensor_coordinates(&transposed, st_summarise(&transposed, ST_F32, NULL).first_bad, coordinates);
    assert_int_equal(coordinates[0], 2);
    assert_int_equal(coordinates[1], 0);
}

TEST(a_complex_number_is_one_element)
{
    st_tensor tensor = {(float[]){3, 4, 0, NAN}, 8, 1, (int64_t[]){2, 1}};
    st_summary summary = st_summarise(&tensor, st_number_of("complex64"), NULL);
    assert_finite_part(summary, 5, 4);
    assert_bad(summary, 1, 0, 0, 1);
}

static void assert_every_half(st_number number, int expected_nans)
{
    uint64_t nans = 0;
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t half = (uint16_t)bits;
        double value = st_number_read(number, &half);
        double magnitude = isfinite(value) ? fabs(value) : 0;
        st_summary summary = summarise_array(&half, 1, number);
        assert_finite_part(summary, magnitude, magnitude);
        assert_bad(summary, isnan(value) != 0, value == INFINITY, value == -INFINITY, 0);
        nans += summary.nans;
    }
    assert_int_equal(nans, expected_nans);
}

TEST(the_vector_path_reads_every_half)
{
    assert_every_half(ST_F16, 2046);
    assert_every_half(ST_BF16, 254);
    assert_true(st_number_read(ST_F16, &(uint16_t){0x7bff}) == 65504);
    assert_true(st_number_read(ST_F16, &(uint16_t){0x8001}) == -0x1p-24);
    assert_true(st_number_read(ST_BF16, &(uint16_t){0x0001}) == 0x1p-133);
}

TEST(eight_bit_floats_have_their_ranges)
{
    static const struct {
        const char *dtype;
        double pattern_1, largest;
        int nans, infinities;
        size_t first_bad;
    } formats[] = {
        {"float8_e4m3fn", 0x1p-9, 448, 2, 0, 0x7f},        {"float8_e4m3fnuz", 0x1p-10, 240, 1, 0, 0x80},
        {"float8_e5m2", 0x1p-16, 57344, 6, 1, 0x7c},       {"float8_e5m2fnuz", 0x1p-17, 57344, 1, 0, 0x80},
        {"float8_e8m0fnu", 0x1p-126, 0x1p127, 1, 0, 0xff},
    };
    uint8_t patterns[256];
    for (size_t i = 0; i < sizeof patterns; i++)
        patterns[i] = (uint8_t)i;
    for (size_t i = 0; i < ST_COUNT(formats); i++) {
        st_number number = st_number_of(formats[i].dtype);
        st_summary all = summarise_array(patterns, sizeof patterns, number);
        assert_true(all.peak == formats[i].largest);
        assert_bad(all, formats[i].nans, formats[i].infinities, formats[i].infinities, formats[i].first_bad);
        assert_true(summarise_array(patterns + 1, 1, number).peak == formats[i].pattern_1);
    }
}

TEST(eight_bit_floats_have_norms)
{
    assert_finite_part(summarise_array((uint8_t[]){0x44, 0xc8}, 2, ST_E4M3FN), 5, 4);
    assert_finite_part(summarise_array((uint8_t[]){0x4c, 0xd0}, 2, ST_E4M3FNUZ), 5, 4);
    assert_finite_part(summarise_array((uint8_t[]){0x46, 0xc8}, 2, ST_E5M2FNUZ), 5, 4);
    assert_finite_part(summarise_array((uint8_t[]){128, 128, 127}, 3, ST_E8M0), 3, 2);
}

TEST(integers_keep_their_width_and_sign)
{
    assert_finite_part(summarise_array((int8_t[]){3, -4}, 2, ST_I8), 5, 4);
    assert_finite_part(summarise_array((int16_t[]){300, -400}, 2, ST_I16), 500, 400);
    assert_finite_part(summarise_array((int32_t[]){300000, -400000}, 2, ST_I32), 500000, 400000);
    assert_finite_part(summarise_array(&(int64_t){INT64_MIN}, 1, ST_I64), 0x1p63, 0x1p63);
    assert_finite_part(summarise_array((uint8_t[]){150, 200}, 2, ST_U8), 250, 200);
    assert_finite_part(summarise_array((uint16_t[]){30000, 40000}, 2, ST_U16), 50000, 40000);
    assert_finite_part(summarise_array(&(uint32_t){UINT32_MAX}, 1, ST_U32), UINT32_MAX, UINT32_MAX);
    assert_finite_part(summarise_array(&(uint64_t){UINT64_MAX}, 1, ST_U64), 0x1p64, 0x1p64);
}

TEST(text_has_no_statistics)
{
    assert_finite_part(summarise_array("abc", 3, st_number_of("text")), 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(non_finite_numbers_are_counted_apart),
        cmocka_unit_test(a_leaf_that_is_seen_again_is_measured_as_what_it_is_now),
        cmocka_unit_test(leaves_add_up),
        cmocka_unit_test(first_bad_leads_back_to_coordinates),
        cmocka_unit_test(a_complex_number_is_one_element),
        cmocka_unit_test(the_vector_path_reads_every_half),
        cmocka_unit_test(eight_bit_floats_have_their_ranges),
        cmocka_unit_test(eight_bit_floats_have_norms),
        cmocka_unit_test(integers_keep_their_width_and_sign),
        cmocka_unit_test(text_has_no_statistics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
