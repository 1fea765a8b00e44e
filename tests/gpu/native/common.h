/* What the suite's programs share. A program exits with 0 only if its claim held, and prints each figure
 * as a line `= NAME NUMBER`. */
#ifndef SUITE_COMMON_H
#define SUITE_COMMON_H

#include <cuda.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(call) check_result(call, #call)
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Masks for suite_fill. The second clears a bit of every format's exponent, so that all numbers are finite.
 */
#define ANY_BITS UINT64_MAX
#define FINITE_BITS 0xbfbfbfbfbfbfbfbfU

extern const char suite_fatbin[] __attribute__((visibility("hidden")));

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check_result(CUresult result, const char *call);
void print_figure(const char *name, double value);
double seconds(void);

/* Makes the first GPU's primary context current, loads the kernels, and returns a non-blocking stream. */
CUstream open_device(void);
CUfunction kernel_named(const char *name);
CUdeviceptr allocate(size_t size);

/* For a kernel that takes one word. */
CUresult launch_single(CUfunction kernel, CUstream stream, CUdeviceptr word);

/* For a kernel that takes a count. */
void launch_wide(const char *name, CUstream stream, void **arguments);

void fill(CUstream stream, CUdeviceptr words, uint64_t size, uint64_t seed, uint64_t mask);

/* The twin of suite_fill. */
static inline uint64_t pattern_at(uint64_t index, uint64_t seed)
{
    uint64_t bits = (index + seed) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    return bits ^ bits >> 27;
}

#endif
