#include "base/leaf.h"

#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 4096
#include <xxhash.h>

#ifndef ST_LEAF_NAME
#define ST_LEAF_NAME st_leaf_baseline
#endif

/* Sums are kept in a fixed number of lanes, so every instruction set rounds them alike. */
enum {
    LANES = 32,
    FETCH_STRETCH = 2 * XXH_PREFETCH_DIST / 4, /* in floats */
    INFINITY_BITS = 0x7f800000
};

typedef struct {
    double squares[LANES];
    int32_t tops[LANES]; /* the largest magnitudes' bits, which order as the numbers do */
} float_sums;

/* This pass reads from the cache, so it also fetches the first half of each stretch of `ahead`, the next
 * leaf. The hash fetches each second half while it works on the first, and so memory is never idle. */
static inline void add_floats(float_sums *restrict sums, const char *restrict bytes, size_t count,
                              const char *ahead)
{
    for (size_t i = 0; i < count; i += LANES) {
        __builtin_prefetch(ahead + 4 * (i - i % FETCH_STRETCH) + 2 * (i % FETCH_STRETCH), 0, 2);
        for (size_t lane = 0; lane < LANES; lane++) {
            float value;
            int32_t bits;
            memcpy(&value, bytes + 4 * (i + lane), 4);
            memcpy(&bits, bytes + 4 * (i + lane), 4);
            bits &= INT32_MAX;
            sums->tops[lane] = bits > sums->tops[lane] ? bits : sums->tops[lane];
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
        add_floats(sums, (const char *)wide, ST_LEAF_BLOCK / 2, bytes + ST_LEAF_SIZE + start);
    }
}

/* False if the format has no vector path or a number is not finite. */
static bool measure_quickly(const char *bytes, size_t size, st_number number, st_leaf *leaf)
{
    float_sums sums = {.tops = {0}};
    if (number == ST_F32)
        add_floats(&sums, bytes, size / 4, bytes + ST_LEAF_SIZE);
    else if (number == ST_BF16)
        add_halves(&sums, bytes, size, true);
    else if (number == ST_F16)
        add_halves(&sums, bytes, size, false);
    else
        return false;
    int32_t top = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        top = sums.tops[lane] > top ? sums.tops[lane] : top;
    if (top >= INFINITY_BITS)
        return false;
    float peak;
    memcpy(&peak, &top, 4);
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
