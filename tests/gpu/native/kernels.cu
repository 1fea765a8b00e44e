/* The suite's kernels. Those without a count work on one element, and are launched with one thread. */
#undef NDEBUG
#include <assert.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void

#define EACH_INDEX(i, count) \
    for (uint64_t i = blockIdx.x * (uint64_t)blockDim.x + threadIdx.x; i < (count); \
         i += gridDim.x * (uint64_t)blockDim.x)

/* Twins, so that a name tells which side of a fault a launch was on. */
KERNEL suite_before(uint32_t *word)
{
    ++*word;
}

KERNEL suite_after(uint32_t *word)
{
    ++*word;
}

/* The load keeps the warp alive until its fault is noticed, which a backtrace needs. */
KERNEL suite_store(volatile uint32_t *word)
{
    *word = *word + 1;
}

KERNEL suite_assert(const uint32_t *word)
{
    assert(word != nullptr);
}

/* Never ends if given no word. */
KERNEL suite_spin(const uint32_t *word)
{
    const uint32_t *volatile given = word;
    while (given == nullptr)
        __nanosleep(1000);
}

/* Its 16-byte accesses trap at any other alignment. */
KERNEL suite_copy(uint4 *to, const uint4 *from, uint64_t count)
{
    EACH_INDEX(i, count)
    {
        to[i] = from[i];
    }
}

/* The twin of pattern_at in common.h. */
KERNEL suite_fill(uint64_t *words, uint64_t count, uint64_t seed, uint64_t mask)
{
    EACH_INDEX(i, count)
    {
        uint64_t bits = (i + seed) * 0x9e3779b97f4a7c15U;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
        words[i] = (bits ^ bits >> 27) & mask;
    }
}

KERNEL suite_scramble(uint64_t *words, uint64_t count)
{
    EACH_INDEX(i, count)
    {
        words[i] = words[i] * 6364136223846793005U + 1;
    }
}

/* Reads at the speed of memory. `count` is a multiple of 4, and the store only keeps the loads alive. */
KERNEL suite_read(uint4 *data, uint64_t count)
{
    uint32_t sum = 0;
    EACH_INDEX(i, count / 4)
    {
#pragma unroll
        for (int part = 0; part < 4; part++) {
            uint4 loaded = data[i + part * (count / 4)];
            sum |= loaded.x | loaded.y | loaded.z | loaded.w;
        }
    }
    if (sum == UINT32_MAX)
        data->x = 0;
}
