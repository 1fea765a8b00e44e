#include "base/leaf.h"

#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifndef ST_LEAF_NAME
#define ST_LEAF_NAME st_leaf_baseline
#endif

/* Sums are kept in a fixed number of lanes, so every instruction set rounds them alike. */
enum {
    LANES = 32,
    INFINITY_BITS = 0x7f800000
};

typedef struct {
    double squares[LANES];
    int32_t top; /* the largest magnitude's bits, which order as the numbers do */
} float_sums;

static inline void add_floats(float_sums *restrict sums, const char *restrict bytes, size_t count)
{
    int32_t top = sums->top;
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, bytes + 4 * i, 4);
        bits &= INT32_MAX;
        top = bits > top ? bits : top;
    }
    sums->top = top;
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            float value;
            memcpy(&value, bytes + 4 * (i + lane), 4);
            sums->squares[lane] += (double)value * value;
        }
    }
}

static inline uint32_t half_magnitude(uint16_t half)
{
    uint32_t bits = (uint32_t)(half & 0x7fff) << 13;
    float small = (float)(half & 0x3ff) * 0x1p-24F;
    uint32_t small_bits;
    memcpy(&small_bits, &small, 4);
    /* Masks, since the compiler does not vectorise these choices as branches. */
    uint32_t special = -(uint32_t)(bits >= 0x0f800000);
    uint32_t subnormal = -(uint32_t)(bits < 0x00800000);
    return (small_bits & subnormal) | ((bits + 0x38000000 + (special & 0x38000000)) & ~subnormal);
}

static inline void add_halves(float_sums *sums, const char *bytes, size_t size, bool brain)
{
    for (size_t start = 0; start < size; start += ST_LEAF_BLOCK) {
        uint16_t halves[ST_LEAF_BLOCK / 2];
        uint32_t wide[ST_LEAF_BLOCK / 2];
        memcpy(halves, bytes + start, sizeof halves);
        for (size_t i = 0; i < ST_LEAF_BLOCK / 2; i++)
            wide[i] = brain ? (uint32_t)halves[i] << 16 : half_magnitude(halves[i]);
        add_floats(sums, (const char *)wide, ST_LEAF_BLOCK / 2);
    }
}

/* False if the format has no vector path or a number is not finite. */
static bool measure_quickly(const char *bytes, size_t size, st_number number, st_leaf *leaf)
{
    float_sums sums = {.top = 0};
    if (number == ST_F32)
        add_floats(&sums, bytes, size / 4);
    else if (number == ST_BF16)
        add_halves(&sums, bytes, size, true);
    else if (number == ST_F16)
        add_halves(&sums, bytes, size, false);
    else
        return false;
    if (sums.top >= INFINITY_BITS)
        return false;
    float peak;
    memcpy(&peak, &sums.top, 4);
    leaf->peak = peak;
    for (size_t lane = 0; lane < LANES; lane++)
        leaf->squares += sums.squares[lane];
    return true;
}

static inline double read_number(st_number number, const char *at)
{
    if (number == ST_U8)
        return (unsigned char)*at;
    if (number != ST_F32)
        return st_number_read(number, at);
    float value;
    memcpy(&value, at, 4);
    return value;
}

static void measure_each(const char *bytes, size_t size, st_number number, st_leaf *leaf)
{
    st_leaf sums = *leaf;
    for (size_t at = 0, step = st_number_size(number); at < size; at += step) {
        double value = read_number(number, bytes + at);
        if (isfinite(value)) {
            sums.squares += value * value;
            sums.peak = fabs(value) > sums.peak ? fabs(value) : sums.peak;
            continue;
        }
        if (sums.nans + sums.positive_infinities + sums.negative_infinities == 0)
            sums.first_bad = (uint32_t)at;
        sums.nans += isnan(value) != 0;
        sums.positive_infinities += value > 0;
        sums.negative_infinities += value < 0;
    }
    *leaf = sums;
}

void ST_LEAF_NAME(const void *bytes, size_t size, st_number number, st_leaf *leaf)
{
    *leaf = (st_leaf){.hash = XXH3_64bits(bytes, st_leaf_padded(size))};
    if (number != ST_OPAQUE && !measure_quickly(bytes, st_leaf_padded(size), number, leaf))
        measure_each(bytes, size, number, leaf);
}
