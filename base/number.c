#include "base/number.h"

#include "base/array.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

static const struct {
    const char *name;
    st_number number;
} dtypes[] = {
    {"float32", ST_F32},
    {"bfloat16", ST_BF16},
    {"float16", ST_F16},
    {"int64", ST_I64},
    {"bool", ST_U8},
    {"float64", ST_F64},
    {"int32", ST_I32},
    {"int16", ST_I16},
    {"int8", ST_I8},
    {"uint8", ST_U8},
    {"uint16", ST_U16},
    {"uint32", ST_U32},
    {"uint64", ST_U64},
    {"complex32", ST_F16},
    {"complex64", ST_F32},
    {"complex128", ST_F64},
    {"float8_e4m3fn", ST_E4M3FN},
    {"float8_e4m3fnuz", ST_E4M3FNUZ},
    {"float8_e5m2", ST_E5M2},
    {"float8_e5m2fnuz", ST_E5M2FNUZ},
    {"float8_e8m0fnu", ST_E8M0},
};

st_number st_number_of(const char *dtype)
{
    for (size_t i = 0; i < ST_COUNT(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0)
            return dtypes[i].number;
    return ST_OPAQUE;
}

size_t st_number_size(st_number number)
{
    switch (number) {
    case ST_U16:
    case ST_I16:
    case ST_F16:
    case ST_BF16:
        return 2;
    case ST_U32:
    case ST_I32:
    case ST_F32:
        return 4;
    case ST_U64:
    case ST_I64:
    case ST_F64:
        return 8;
    default:
        return 1;
    }
}

static double finite_value(unsigned bits, int exponent_bits, int fraction_bits, int bias)
{
    int exponent = (int)(bits >> fraction_bits) & ((1 << exponent_bits) - 1);
    unsigned fraction = bits & ((1U << fraction_bits) - 1);
    double magnitude = exponent ? ldexp(fraction | 1U << fraction_bits, exponent - bias - fraction_bits)
                                : ldexp(fraction, 1 - bias - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) ? -magnitude : magnitude;
}

/* A format whose largest exponent is reserved for infinities and NaNs. */
static double ieee_value(unsigned bits, int exponent_bits, int fraction_bits)
{
    unsigned top = (1U << exponent_bits) - 1;
    double value = finite_value(bits, exponent_bits, fraction_bits, (int)top / 2);
    if ((bits >> fraction_bits & top) != top)
        return value;
    return bits & ((1U << fraction_bits) - 1) ? NAN : copysign(INFINITY, value);
}

double st_number_read(st_number number, const void *at)
{
    union {
        uint8_t u8;
        int8_t i8;
        uint16_t u16;
        int16_t i16;
        uint32_t u32;
        int32_t i32;
        uint64_t u64;
        int64_t i64;
        float f32;
        double f64;
    } as = {.u64 = 0};
    memcpy(&as, at, st_number_size(number));
    switch (number) {
    case ST_I8:
        return as.i8;
    case ST_I16:
        return as.i16;
    case ST_I32:
        return as.i32;
    case ST_I64:
        return (double)as.i64;
    case ST_E4M3FN:
        return (as.u8 & 0x7f) == 0x7f ? NAN : finite_value(as.u8, 4, 3, 7);
    case ST_E4M3FNUZ:
        return as.u8 == 0x80 ? NAN : finite_value(as.u8, 4, 3, 8);
    case ST_E5M2:
        return ieee_value(as.u8, 5, 2);
    case ST_E5M2FNUZ:
        return as.u8 == 0x80 ? NAN : finite_value(as.u8, 5, 2, 16);
    case ST_E8M0:
        return as.u8 == 0xff ? NAN : ldexp(1, as.u8 - 127);
    case ST_F16:
        return ieee_value(as.u16, 5, 10);
    case ST_BF16:
        return ieee_value(as.u16, 8, 7);
    case ST_F32:
        return as.f32;
    case ST_F64:
        return as.f64;
    default:
        return (double)as.u64;
    }
}
