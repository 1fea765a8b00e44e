/* Runs a CUDA kernel's source on the host, with a fiber for each thread of a block. */
#ifndef TEST_LANES_H
#define TEST_LANES_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Calls `kernel` for each thread of each block. `threads` is whole warps. A warp runs as far as it can
 * before the next one starts, and their order turns round with each block, so a missing barrier shows.
 * Aborts if some threads wait for others that never come. */
void lanes_launch(unsigned blocks, unsigned threads, void (*kernel)(const void *), const void *argument);

#ifdef __cplusplus
}

/* The rest is the part of CUDA that the kernels use. */
#include <algorithm>
#include <cstring>
#include <numeric>

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static /* blocks run one after another */

using std::min;

struct alignas(16) ulonglong2 {
    unsigned long long x, y;
};

struct lanes_index {
    unsigned x;
};
extern lanes_index threadIdx, blockIdx;

constexpr unsigned LANES_PER_WARP = 32;

/* Waits for the warp, which `mask` must name in full. The lanes' values last until the next exchange. */
const uint64_t *lanes_exchange(unsigned mask, uint64_t value);
void __syncthreads();

template <class To, class From> To lanes_cast(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance)
{
    const uint64_t *values = lanes_exchange(mask, lanes_cast<uint64_t>(value));
    return lanes_cast<T>(values[threadIdx.x % LANES_PER_WARP ^ distance]);
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value)
{
    const uint64_t *values = lanes_exchange(mask, value);
    return std::accumulate(values, values + LANES_PER_WARP, 0U);
}

inline unsigned __reduce_min_sync(unsigned mask, unsigned value)
{
    const uint64_t *values = lanes_exchange(mask, value);
    return *std::min_element(values, values + LANES_PER_WARP);
}

inline bool __all_sync(unsigned mask, bool value)
{
    return __reduce_min_sync(mask, value);
}

/* These access memory through its type, so that UBSan checks the alignment that the device demands. */
template <class T> T __ldg(const T *at)
{
    return *at;
}

template <class T> void __stcs(T *at, T value)
{
    *at = value;
}

template <class T> void __stwb(T *at, T value)
{
    *at = value;
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b)
{
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

inline float __uint_as_float(uint32_t bits)
{
    return lanes_cast<float>(bits);
}

inline double __longlong_as_double(long long bits)
{
    return lanes_cast<double>(bits);
}

inline long long __double_as_longlong(double value)
{
    return lanes_cast<long long>(value);
}
#endif

#endif
