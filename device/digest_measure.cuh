/* A leaf's statistics. The twin of base/number.c and of the measuring in base/leaf.c. */
#ifndef ST_DIGEST_MEASURE_CUH
#define ST_DIGEST_MEASURE_CUH

#include "device/digest_read.cuh"

#include <math.h>

struct tally {
    double squares, peak;
    unsigned nans, positive_infinities, negative_infinities;
    unsigned first_bad; /* ST_LEAF_SIZE while there is none */
};

ST_DEVICE tally finite_tally(double squares, double peak)
{
    return {squares, peak, 0, 0, 0, ST_LEAF_SIZE};
}

ST_DEVICE unsigned number_size(st_number number)
{
    constexpr unsigned two = 1 << ST_U16 | 1 << ST_I16 | 1 << ST_F16 | 1 << ST_BF16;
    constexpr unsigned four = 1 << ST_U32 | 1 << ST_I32 | 1 << ST_F32;
    constexpr unsigned eight = 1 << ST_U64 | 1 << ST_I64 | 1 << ST_F64;
    unsigned bit = 1U << number;
    return bit & two ? 2 : bit & four ? 4 : bit & eight ? 8 : 1;
}

/* Laid over a double's fields, a narrower number is off by a power of two, even if it is subnormal. */
ST_DEVICE double finite_value(uint64_t bits, int exponent_bits, int fraction_bits, int bias)
{
    int width = exponent_bits + fraction_bits;
    uint64_t magnitude = bits & ((1U << width) - 1);
    double scaled = __longlong_as_double(bits >> width << 63 | magnitude << (52 - fraction_bits));
    return scaled * __longlong_as_double((uint64_t)(2046 - bias) << 52);
}

/* A format whose largest exponent is reserved for infinities and NaNs. */
ST_DEVICE double ieee_value(uint64_t bits, int exponent_bits, int fraction_bits)
{
    unsigned top = (1U << exponent_bits) - 1;
    double value = finite_value(bits, exponent_bits, fraction_bits, top / 2);
    if ((bits >> fraction_bits & top) != top)
        return value;
    return bits & ((1U << fraction_bits) - 1) ? NAN : value * INFINITY;
}

/* Reads the low end of `bits`. */
ST_DEVICE double read_number(st_number number, uint64_t bits)
{
    uint8_t byte = (uint8_t)bits;
    switch (number) {
    case ST_U8:
        return byte;
    case ST_I8:
        return (int8_t)bits;
    case ST_U16:
        return (uint16_t)bits;
    case ST_I16:
        return (int16_t)bits;
    case ST_U32:
        return (uint32_t)bits;
    case ST_I32:
        return (int32_t)bits;
    case ST_U64:
        return (double)bits;
    case ST_I64:
        return (double)(int64_t)bits;
    case ST_E4M3FN:
        return (byte & 0x7f) == 0x7f ? NAN : finite_value(byte, 4, 3, 7);
    case ST_E4M3FNUZ:
        return byte == 0x80 ? NAN : finite_value(byte, 4, 3, 8);
    case ST_E5M2:
        return ieee_value(byte, 5, 2);
    case ST_E5M2FNUZ:
        return byte == 0x80 ? NAN : finite_value(byte, 5, 2, 16);
    case ST_E8M0:
        return byte == 0xff ? NAN : __longlong_as_double((uint64_t)(byte + 1023 - 127) << 52);
    case ST_F16:
        return ieee_value(bits, 5, 10);
    case ST_BF16:
        return __uint_as_float((uint32_t)bits << 16);
    case ST_F32:
        return __uint_as_float((uint32_t)bits);
    default:
        return __longlong_as_double(bits);
    }
}

/* Takes every format but ST_OPAQUE. */
ST_DEVICE void measure_each(tally &sums, const leaf_view &leaf, unsigned offset, chunk bytes)
{
    st_number number = (st_number)leaf.tensor.number;
    unsigned size = bytes_at(leaf, offset);
#pragma unroll 1
    for (unsigned at = 0, step = number_size(number); at < size; at += step) {
        double value = read_number(number, bits_at(bytes, at));
        if (isfinite(value)) {
            sums.squares = fma(value, value, sums.squares);
            sums.peak = fmax(sums.peak, fabs(value));
            continue;
        }
        sums.first_bad = min(sums.first_bad, offset + at);
        sums.nans += isnan(value);
        sums.positive_infinities += value > 0;
        sums.negative_infinities += value < 0;
    }
}

/* Sums that hold only if every number was finite. There are two of each kind so that successive numbers
 * do not wait for each other. */
struct quick_sums {
    double squares[2];
    float peaks[2];
};

/* A float16 laid over a float's fields is too small by this factor, which is applied once, at the end. */
constexpr double HALF_SCALE = 0x1p112;
constexpr double HALF_MAX = 65504;

ST_DEVICE void add_float(quick_sums &sums, unsigned side, uint32_t bits)
{
    float value = __uint_as_float(bits);
    sums.squares[side] = fma((double)value, (double)value, sums.squares[side]);
    sums.peaks[side] = fmaxf(sums.peaks[side], fabsf(value));
}

template <st_number number> ST_DEVICE void add_word(quick_sums &sums, uint64_t word)
{
#pragma unroll
    for (unsigned side = 0; side < 2; side++) {
        uint32_t bits = (uint32_t)(word >> 32 * side);
        if constexpr (number == ST_F32) {
            add_float(sums, side, bits);
        } else {
            add_float(sums, 0, number == ST_BF16 ? bits << 16 : bits << 13 & 0x0fffe000);
            add_float(sums, 1, number == ST_BF16 ? bits & 0xffff0000 : bits >> 3 & 0x0fffe000);
        }
    }
}

/* False if a number was not finite. A finite float's square cannot overflow a double. */
template <st_number number> ST_DEVICE bool settle(tally &sums, const quick_sums &quick)
{
    constexpr double scale = number == ST_F16 ? HALF_SCALE : 1;
    sums = finite_tally((quick.squares[0] + quick.squares[1]) * (scale * scale),
                        fmaxf(quick.peaks[0], quick.peaks[1]) * scale);
    return number == ST_F16 ? sums.peak <= HALF_MAX : isfinite(sums.squares);
}

/* The whole warp calls this. Lane 0 gets the total, added in a fixed order. Lanes from `lanes` on must
 * bring empty tallies. */
template <unsigned lanes> ST_DEVICE tally sum_lanes(tally sums)
{
#pragma unroll
    for (unsigned distance = 1; distance < lanes; distance *= 2) {
        sums.squares += __shfl_xor_sync(WHOLE_WARP, sums.squares, distance);
        sums.peak = fmax(sums.peak, __shfl_xor_sync(WHOLE_WARP, sums.peak, distance));
    }
    sums.first_bad = __reduce_min_sync(WHOLE_WARP, sums.first_bad);
    if (sums.first_bad < ST_LEAF_SIZE) {
        sums.nans = __reduce_add_sync(WHOLE_WARP, sums.nans);
        sums.positive_infinities = __reduce_add_sync(WHOLE_WARP, sums.positive_infinities);
        sums.negative_infinities = __reduce_add_sync(WHOLE_WARP, sums.negative_infinities);
    }
    return sums;
}

#endif
