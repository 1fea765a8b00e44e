/* What one thread of each kernel does, as C for the host and as CUDA for the device.
 *
 * A kernel takes its NAME_args, whose pointers come first, and a count of threads. Matrices are
 * column-major, with a column for each sample. No two threads write one element, so results repeat. */
#ifndef KERNELS_H
#define KERNELS_H

#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <signal.h>
#include <stdint.h>

#ifdef __CUDACC__
#define THREAD static __device__ inline
#else
#define THREAD static inline
#endif

#ifndef KERNEL_ASSERT
#define KERNEL_ASSERT assert
#endif

enum {
    BATCH = 32,
    VOCABULARY = 64,
    WIDTH = 16,
    HIDDEN = 32,
    CLASSES = 8,
};

/* X(name, number of pointers), for the kernels with C linkage. */
#define C_KERNELS(X) \
    X(draw_uniform, 1) \
    X(embed, 3) \
    X(add_noise, 3) \
    X(mean_product, 3) \
    X(broadcast_bias, 2) \
    X(normalise, 4) \
    X(relu, 2) \
    X(exponentiate, 2) \
    X(cross_entropy, 4) \
    X(mean_loss, 2) \
    X(bias_backward, 2) \
    X(relu_backward, 3) \
    X(normalise_backward, 5) \
    X(embed_backward, 3) \
    X(divide, 1)

/* optimizer::momentum_sgd(momentum_sgd_args, int) */
#define MOMENTUM_SGD_SYMBOL "_ZN9optimizer12momentum_sgdE17momentum_sgd_argsi"

/* A counter-based generator: SplitMix64's output for this position. */
THREAD uint64_t random_bits(uint64_t counter)
{
    uint64_t bits = counter * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* Strictly between 0 and 1. */
THREAD float random_uniform(uint64_t counter)
{
    return ((float)(random_bits(counter) >> 41) + 0.5F) / (float)(1 << 23);
}

typedef struct {
    float lane[4];
} vector;

/* One 16-byte load, which traps unless the address is a multiple of 16. */
THREAD vector load_vector(const float *from)
{
#ifdef __CUDACC__
    float4 loaded = *(const float4 *)from;
    vector result = {{loaded.x, loaded.y, loaded.z, loaded.w}};
#elif defined(__x86_64__)
    float loaded __attribute__((vector_size(16)));
    __asm__ volatile("movaps (%1), %0" : "=x"(loaded) : "r"(from) : "memory");
    vector result = {{loaded[0], loaded[1], loaded[2], loaded[3]}};
#else
    if ((uintptr_t)from % 16)
        raise(SIGBUS);
    vector result = {{from[0], from[1], from[2], from[3]}};
#endif
    return result;
}

typedef struct {
    float *out;
    uint64_t counter;
    int64_t delay; /* in a GPU's clock cycles */
} draw_uniform_args;

THREAD void draw_uniform_thread(draw_uniform_args a, int i)
{
#ifdef __CUDACC__
    for (int64_t start = clock64(); clock64() - start < a.delay;)
        __nanosleep(1000);
#endif
    a.out[i] = random_uniform(a.counter + (uint64_t)i);
}

typedef struct {
    float *out;
    const float *table;
    const int32_t *tokens;
} embed_args;

THREAD void embed_thread(embed_args a, int i)
{
    int32_t token = a.tokens[i / WIDTH];
    KERNEL_ASSERT(token >= 0 && token < VOCABULARY);
    a.out[i] = a.table[token * WIDTH + i % WIDTH];
}

typedef struct {
    float *out;
    const float *in, *uniform;
} add_noise_args;

/* The noise has a logistic distribution. */
THREAD void add_noise_thread(add_noise_args a, int i)
{
    a.out[i] = a.in[i] + 0.02F * logf(a.uniform[i] / (1 - a.uniform[i]));
}

typedef struct {
    float *out;
    const float *left, *right;
} mean_product_args;

THREAD void mean_product_thread(mean_product_args a, int sample)
{
    float sum = 0;
    for (int i = sample * HIDDEN; i < (sample + 1) * HIDDEN; i++)
        sum += a.left[i] * a.right[i];
    a.out[sample] = sum / HIDDEN;
}

typedef struct {
    float *out;
    const float *bias;
} broadcast_bias_args;

THREAD void broadcast_bias_thread(broadcast_bias_args a, int i)
{
    a.out[i] = a.bias[i % CLASSES];
}

typedef struct {
    float *out, *scales;
    const float *in, *mean_squares;
} normalise_args;

THREAD void normalise_thread(normalise_args a, int i)
{
    float scale = 1 / sqrtf(a.mean_squares[i / HIDDEN]);
    a.out[i] = a.in[i] * scale;
    if (i % HIDDEN == 0)
        a.scales[i / HIDDEN] = scale;
}

typedef struct {
    float *out;
    const float *in;
} relu_args;

/* A thread handles four elements. */
THREAD void relu_thread(relu_args a, int i)
{
    vector in = load_vector(a.in + 4 * i);
    for (int lane = 0; lane < 4; lane++)
        a.out[4 * i + lane] = in.lane[lane] < 0 ? 0 : in.lane[lane];
}

typedef struct {
    float *out;
    const float *in;
    float temperature;
} exponentiate_args;

THREAD void exponentiate_thread(exponentiate_args a, int i)
{
    a.out[i] = expf(a.in[i] / a.temperature);
}

typedef struct {
    float *losses, *d_logits;
    const float *odds;
    const int32_t *labels;
} cross_entropy_args;

THREAD void cross_entropy_thread(cross_entropy_args a, int sample)
{
    const float *odds = a.odds + sample * CLASSES;
    int32_t label = a.labels[sample];
    float total = 0;
    for (int i = 0; i < CLASSES; i++)
        total += odds[i];
    for (int i = 0; i < CLASSES; i++)
        a.d_logits[sample * CLASSES + i] = (odds[i] / total - (i == label ? 1.0F : 0.0F)) / BATCH;
    a.losses[sample] = logf(total / odds[label]);
}

typedef struct {
    float *out;
    const volatile float *losses; /* or a compiler may assume that the loop ends */
    int stride;
} mean_loss_args;

THREAD void mean_loss_thread(mean_loss_args a, int first)
{
    float sum = 0;
    for (int i = first; i < BATCH; i += a.stride)
        sum += a.losses[i];
    *a.out = sum / BATCH;
}

typedef struct {
    float *d_bias;
    const float *d_out;
} bias_backward_args;

THREAD void bias_backward_thread(bias_backward_args a, int i)
{
    float sum = 0;
    for (int sample = 0; sample < BATCH; sample++)
        sum += a.d_out[sample * CLASSES + i];
    a.d_bias[i] = sum;
}

typedef struct {
    float *d_in;
    const float *d_out, *in;
} relu_backward_args;

THREAD void relu_backward_thread(relu_backward_args a, int i)
{
    a.d_in[i] = a.in[i] < 0 ? 0 : a.d_out[i];
}

typedef struct {
    float *d_in;
    const float *d_out, *out, *mean_products, *scales;
} normalise_backward_args;

THREAD void normalise_backward_thread(normalise_backward_args a, int i)
{
    a.d_in[i] = (a.d_out[i] - a.out[i] * a.mean_products[i / HIDDEN]) * a.scales[i / HIDDEN];
}

typedef struct {
    float *d_table;
    const float *d_out;
    const int32_t *tokens;
} embed_backward_args;

/* Each element of the table gathers its gradient, since scattering would need atomics. */
THREAD void embed_backward_thread(embed_backward_args a, int i)
{
    float sum = 0;
    for (int sample = 0; sample < BATCH; sample++)
        if (a.tokens[sample] == i / WIDTH)
            sum += a.d_out[sample * WIDTH + i % WIDTH];
    a.d_table[i] = sum;
}

typedef struct {
    float *data;
    float divisor;
} divide_args;

THREAD void divide_thread(divide_args a, int i)
{
    a.data[i] /= a.divisor;
}

typedef struct {
    float *weights, *moments;
    const float *gradients;
    float rate, momentum;
} momentum_sgd_args;

THREAD void momentum_sgd_thread(momentum_sgd_args a, int i)
{
    a.moments[i] = a.momentum * a.moments[i] + a.gradients[i];
    a.weights[i] -= a.rate * a.moments[i];
}

#endif
