#include "base/leaf.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 4096
#include <xxhash.h>

#ifndef ST_LEAF_NAME
#define ST_LEAF_NAME st_leaf_baseline
#define ST_COPYING_NAME st_leaf_baseline_copying
#endif

/* Sums are kept in a fixed number of lanes, so every instruction set rounds them alike. */
enum {
    LANES = 32,
    FETCH_DISTANCE = 8192,
    MEASURED_LEAVES = 1 << 14,
    INFINITY_BITS = 0x7f800000
};

typedef struct {
    double squares[LANES];
    int32_t tops[LANES]; /* the largest magnitudes' bits, which order as the numbers do */
} float_sums;

/* Adds a float to each lane. Its square is exact as a double, so fusing changes nothing. */
static inline void add_squares(double *restrict squares, const char *restrict bytes)
{
#if defined __FMA__ && !defined __AVX512F__
    /* The compiler would load eight and then split them, which takes twice as long. */
    for (size_t lane = 0; lane < LANES; lane += 4) {
        __m256d values = _mm256_cvtps_pd(_mm_loadu_ps((const void *)(bytes + 4 * lane)));
        _mm256_storeu_pd(squares + lane, _mm256_fmadd_pd(values, values, _mm256_loadu_pd(squares + lane)));
    }
#else
    for (size_t lane = 0; lane < LANES; lane++) {
        float value;
        memcpy(&value, bytes + 4 * lane, 4);
        squares[lane] += (double)value * value;
    }
#endif
}

static inline void add_floats(float_sums *restrict sums, const char *restrict bytes, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            int32_t bits;
            memcpy(&bits, bytes + 4 * (i + lane), 4);
            bits &= INT32_MAX;
            sums->tops[lane] = bits > sums->tops[lane] ? bits : sums->tops[lane];
        }
        add_squares(sums->squares, bytes + 4 * i);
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

/* False if the format has no vector path. */
static inline bool add_numbers(float_sums *sums, const char *bytes, size_t size, st_number number)
{
    if (number == ST_F32)
        add_floats(sums, bytes, size / 4);
    else if (number == ST_BF16)
        add_halves(sums, bytes, size, true);
    else if (number == ST_F16)
        add_halves(sums, bytes, size, false);
    else
        return false;
    return true;
}

/* False if a number was not finite. */
static bool settle(const float_sums *sums, st_leaf *leaf)
{
    int32_t top = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        top = sums->tops[lane] > top ? sums->tops[lane] : top;
    if (top >= INFINITY_BITS)
        return false;
    float peak;
    memcpy(&peak, &top, 4);
    leaf->peak = peak;
    for (size_t lane = 0; lane < LANES; lane++)
        leaf->squares += sums->squares[lane];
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

/* Measuring takes as long as hashing, and most leaves are seen again unchanged: by each operator that
 * reads them. Threads share this table without a lock, since a torn row fails its check. */
static struct {
    _Atomic uint64_t check, squares, peak;
} measured[MEASURED_LEAVES];

static uint64_t check_of(uint64_t key, const uint64_t sums[2])
{
    return XXH3_64bits_withSeed(sums, 2 * sizeof *sums, key);
}

static bool recall(uint64_t key, st_leaf *leaf)
{
    size_t at = key % MEASURED_LEAVES;
    uint64_t sums[2] = {atomic_load_explicit(&measured[at].squares, memory_order_relaxed),
                        atomic_load_explicit(&measured[at].peak, memory_order_relaxed)};
    if (atomic_load_explicit(&measured[at].check, memory_order_relaxed) != check_of(key, sums))
        return false;
    memcpy(&leaf->squares, &sums[0], sizeof *sums);
    memcpy(&leaf->peak, &sums[1], sizeof *sums);
    return true;
}

static void remember(uint64_t key, const st_leaf *leaf)
{
    size_t at = key % MEASURED_LEAVES;
    uint64_t sums[2];
    memcpy(&sums[0], &leaf->squares, sizeof *sums);
    memcpy(&sums[1], &leaf->peak, sizeof *sums);
    atomic_store_explicit(&measured[at].squares, sums[0], memory_order_relaxed);
    atomic_store_explicit(&measured[at].peak, sums[1], memory_order_relaxed);
    atomic_store_explicit(&measured[at].check, check_of(key, sums), memory_order_relaxed);
}

/* The copy is not read again soon, so it goes past the cache, and its old contents are never fetched. */
static inline void stream_block(char *restrict to, const char *restrict from)
{
#pragma GCC unroll 16
    for (size_t at = 0; at < ST_LEAF_BLOCK; at += ST_COPY_ALIGNMENT) {
#ifdef __AVX512F__
        /* The best distance and cache differ with the vectors. */
        __builtin_prefetch(from + at + FETCH_DISTANCE, 0, 2);
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
#elif defined __AVX__
        __builtin_prefetch(from + at + 2048);
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
        _mm256_stream_si256((void *)(to + at + 32), _mm256_loadu_si256((const void *)(from + at + 32)));
#else
        __builtin_prefetch(from + at + 2048);
        memcpy(to + at, from + at, ST_COPY_ALIGNMENT);
#endif
    }
}

static inline void fetch_block(const char *block)
{
#pragma GCC unroll 16
    for (size_t at = 0; at < ST_LEAF_BLOCK; at += ST_COPY_ALIGNMENT)
        __builtin_prefetch(block + at, 0, 2);
}

/* A full leaf, block by block, so that memory works while the processor does. `copy` may be NULL. */
static inline void in_one_pass(const char *bytes, char *copy, st_number number, st_leaf *leaf)
{
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    float_sums sums = {.tops = {0}};
    bool has_path = false;
    for (size_t at = 0; at < ST_LEAF_SIZE; at += ST_LEAF_BLOCK) {
        if (copy)
            stream_block(copy + at, bytes + at);
        else
            fetch_block(bytes + at + FETCH_DISTANCE);
        has_path = add_numbers(&sums, bytes + at, ST_LEAF_BLOCK, number);
        XXH3_64bits_update(&state, bytes + at, ST_LEAF_BLOCK);
    }
    *leaf = (st_leaf){.hash = XXH3_64bits_digest(&state)};
    if (number != ST_OPAQUE && (!has_path || !settle(&sums, leaf)))
        measure_each(bytes, ST_LEAF_SIZE, number, leaf);
}

static void measure(const char *bytes, size_t size, st_number number, st_leaf *leaf)
{
    float_sums sums = {.tops = {0}};
    if (!add_numbers(&sums, bytes, st_leaf_padded(size), number) || !settle(&sums, leaf))
        measure_each(bytes, size, number, leaf);
}

/* A known leaf needs only its hash, and a new one is fastest in one pass. Each is likely as the last. */
static void measure_full(const char *bytes, st_number number, st_leaf *leaf)
{
    static _Thread_local bool was_known;
    bool is_hashed_first = was_known;
    if (is_hashed_first)
        *leaf = (st_leaf){.hash = XXH3_64bits(bytes, ST_LEAF_SIZE)};
    else
        in_one_pass(bytes, NULL, number, leaf);
    uint64_t key = leaf->hash + number;
    if ((was_known = recall(key, leaf)))
        return;
    if (is_hashed_first)
        measure(bytes, ST_LEAF_SIZE, number, leaf);
    if (leaf->nans + leaf->positive_infinities + leaf->negative_infinities == 0)
        remember(key, leaf);
}

void ST_LEAF_NAME(const void *bytes, size_t size, st_number number, st_leaf *leaf)
{
    if (size == ST_LEAF_SIZE && number != ST_OPAQUE) {
        measure_full(bytes, number, leaf);
        return;
    }
    *leaf = (st_leaf){.hash = XXH3_64bits(bytes, st_leaf_padded(size))};
    if (number != ST_OPAQUE)
        measure(bytes, size, number, leaf);
}

void ST_COPYING_NAME(const void *bytes, void *copy, st_number number, st_leaf *leaf)
{
    in_one_pass(bytes, copy, number, leaf);
#ifdef __AVX__
    _mm_sfence();
#endif
}
