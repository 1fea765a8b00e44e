/* A classifier that steptrace can record, replay and bisect: embedding, noise, a normalised hidden
 * layer and a softmax, trained by momentum SGD. Started as several ranks, it averages their gradients.
 *
 * `trainer FAULT` plants one fault in step 9, and among several ranks on rank 1. The line to blame ends with
 * a comment that names it. */
#include "backend.h"

#include <stdio.h>
#include <steptrace_trainer.h>
#include <string.h>

enum {
    STEPS = 20,
    FAULTY_STEP = 9,
    FAULTY_RANK = 1,
    ALIGNMENT = 256,
    MEMORY_SIZE = 128 * 1024,
    RACE_DELAY = 400000000, /* cycles: about a quarter of a second */
};

typedef enum {
    ASSERT,        /* a token beyond the table */
    ILLEGAL,       /* a wild pointer */
    MISALIGNED,    /* a vector load that is off by 4 bytes */
    BAD_GEMM,      /* too small a leading dimension, so the output stays as it was */
    OVERRUN,       /* a write past the logits, into the means */
    UNINITIALISED, /* half of the means stay as the last backward pass left them */
    EXP_OVERFLOW,  /* too low a temperature */
    RACE,          /* no wait for the second stream */
    STUCK,         /* a loop that does not advance */
    SKIP,          /* one all-reduce fewer than the other ranks */
    NAN_GRADIENT,  /* 0 / 0 in a gradient, which the all-reduce hands to all */
    NO_FAULT,
} fault;

static const char *const fault_names[NO_FAULT] = {"assert",  "illegal",       "misaligned", "gemm",
                                                  "overrun", "uninitialised", "overflow",   "race",
                                                  "stuck",   "skip",          "nan"};

typedef struct {
    float *weights, *moments, *gradients;
    int count;
} parameter;

static fault chosen = NO_FAULT;
static char *free_memory;

/* State. */
static int32_t step;
static uint64_t data_rng = 1ULL << 32, noise_rng = 2ULL << 32;
static parameter table, w1, w2, bias;

/* What passes through a step. The backward pass reuses `noise` and `means`. */
static int32_t *tokens, *labels;
static float *noise, *embedded, *noisy, *hidden, *logits, *means, *scales, *normal, *active, *odds, *losses,
    *loss;
static float *d_logits, *d_active, *d_normal, *d_hidden;

/* It depends on the registered counter alone, so the fault recurs after a replay's jump. */
static bool planted(fault which)
{
    return chosen == which && step == FAULTY_STEP && (backend_ranks == 1 || backend_rank == FAULTY_RANK);
}

/* Takes the next `count` 4-byte elements of the one allocation, and registers them. */
static void *carve(const char *name, const char *dtype, size_t count, uint32_t role)
{
    void *data = free_memory;
    free_memory += (count * 4 + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    bool is_replicated = role == STEPTRACE_WEIGHT && backend_ranks > 1;
    STEPTRACE_REGISTER(.name = name, .dtype = dtype, .data = data, .count = count, .role = role,
                       .flags = (backend_is_device ? STEPTRACE_ON_DEVICE : 0) |
                                (is_replicated ? STEPTRACE_REPLICATED : 0));
    return data;
}
#define SCRATCH(name, count) name = carve(#name, "float32", count, STEPTRACE_SCRATCH)

static parameter make_parameter(const char *name, int count, float range)
{
    char moment_name[32], gradient_name[32];
    snprintf(moment_name, sizeof moment_name, "%s.moment", name);
    snprintf(gradient_name, sizeof gradient_name, "d_%s", name);
    parameter made = {.count = count};
    made.weights = carve(name, "float32", count, STEPTRACE_WEIGHT);
    made.moments = carve(moment_name, "float32", count, STEPTRACE_MOMENT);
    made.gradients = carve(gradient_name, "float32", count, STEPTRACE_SCRATCH);

    float initial[VOCABULARY * WIDTH]; /* the largest parameter */
    for (int i = 0; i < count; i++)
        initial[i] = (2 * random_uniform(data_rng++) - 1) * range;
    backend_upload(made.weights, initial, count * sizeof(float), HERE);
    backend_clear(made.moments, count * sizeof(float), HERE);
    return made;
}

static void make_state(void)
{
    STEPTRACE_REGISTER(.name = "step", .dtype = "int32", .data = &step, .count = 1,
                       .role = STEPTRACE_VARIABLE);
    STEPTRACE_REGISTER(.name = "data_rng", .data = &data_rng, .count = sizeof data_rng,
                       .role = STEPTRACE_RNG);
    STEPTRACE_REGISTER(.name = "noise_rng", .data = &noise_rng, .count = sizeof noise_rng,
                       .role = STEPTRACE_RNG);
    table = make_parameter("table", VOCABULARY * WIDTH, 0.25F);
    w1 = make_parameter("w1", HIDDEN * WIDTH, 0.25F);
    w2 = make_parameter("w2", CLASSES * HIDDEN, 0.25F);
    bias = make_parameter("bias", CLASSES, 0.25F);

    /* Ranks start from the same weights, and then draw their own batches and noise. */
    data_rng += (uint64_t)backend_rank << 40;
    noise_rng += (uint64_t)backend_rank << 40;
}

static void make_buffers(void)
{
    tokens = carve("tokens", "int32", BATCH, STEPTRACE_INPUT);
    labels = carve("labels", "int32", BATCH, STEPTRACE_INPUT);
    loss = carve("loss", "float32", 1, STEPTRACE_LOSS);
    SCRATCH(noise, WIDTH * BATCH);
    SCRATCH(embedded, WIDTH * BATCH);
    SCRATCH(noisy, WIDTH * BATCH);
    SCRATCH(hidden, HIDDEN * BATCH);
    SCRATCH(logits, CLASSES * BATCH);
    SCRATCH(means, BATCH);
    SCRATCH(scales, BATCH);
    SCRATCH(normal, HIDDEN * BATCH);
    SCRATCH(active, HIDDEN * BATCH);
    SCRATCH(odds, CLASSES * BATCH);
    SCRATCH(losses, BATCH);
    SCRATCH(d_logits, CLASSES * BATCH);
    SCRATCH(d_active, HIDDEN * BATCH);
    SCRATCH(d_normal, HIDDEN * BATCH);
    SCRATCH(d_hidden, HIDDEN * BATCH);
}

static void load_batch(void)
{
    int32_t host_tokens[BATCH], host_labels[BATCH];
    for (int i = 0; i < BATCH; i++) {
        host_tokens[i] = (int32_t)(random_bits(data_rng++) % VOCABULARY);
        host_labels[i] = host_tokens[i] % CLASSES;
    }
    if (planted(ASSERT))
        host_tokens[5] = VOCABULARY + 3;
    backend_upload(tokens, host_tokens, sizeof host_tokens, HERE);
    backend_upload(labels, host_labels, sizeof host_labels, HERE);
}

static void forward_embedding(void)
{
    LAUNCH_ASIDE(draw_uniform, WIDTH * BATCH, noise, noise_rng, planted(RACE) ? RACE_DELAY : 0);
    noise_rng += WIDTH * BATCH;
    LAUNCH(embed, WIDTH * BATCH, embedded, table.weights, tokens); /* assert */
    if (!planted(RACE))
        backend_join();
    LAUNCH(add_noise, WIDTH * BATCH, noisy, embedded, noise); /* race */
}

static void forward_layers(void)
{
    int ldc = planted(BAD_GEMM) ? WIDTH : HIDDEN;
    backend_clear(hidden, sizeof(float[HIDDEN * BATCH]), HERE);
    GEMM(hidden, w1.weights, noisy, HIDDEN, BATCH, WIDTH, ldc, .beta = 1); /* gemm */

    LAUNCH(mean_product, planted(UNINITIALISED) ? BATCH / 2 : BATCH, means, hidden, hidden);
    int samples = planted(OVERRUN) ? BATCH + 2 : BATCH;
    LAUNCH(broadcast_bias, CLASSES * samples, logits, bias.weights);  /* overrun */
    LAUNCH(normalise, HIDDEN * BATCH, normal, scales, hidden, means); /* uninitialised */

    const float *relu_input = planted(MISALIGNED) ? normal + 1 : normal;
    LAUNCH(relu, HIDDEN * BATCH / 4, active, relu_input); /* misaligned */
    GEMM(logits, w2.weights, active, CLASSES, BATCH, HIDDEN, .beta = 1, .lt = true);
}

static void forward_loss(void)
{
    float temperature = planted(EXP_OVERFLOW) ? 0.001F : 1;
    LAUNCH(exponentiate, CLASSES * BATCH, odds, logits, temperature); /* overflow */

    const int32_t *targets = planted(ILLEGAL) ? (const int32_t *)0x1000 : labels;
    LAUNCH(cross_entropy, BATCH, losses, d_logits, odds, targets); /* illegal */

    int stride = planted(STUCK) ? 0 : 1;
    LAUNCH(mean_loss, 1, loss, losses, stride); /* stuck */
}

static void backward(void)
{
    LAUNCH(bias_backward, CLASSES, bias.gradients, d_logits);
    GEMM(w2.gradients, d_logits, active, CLASSES, HIDDEN, BATCH, .transpose_b = true);
    GEMM(d_active, w2.weights, d_logits, HIDDEN, BATCH, CLASSES, .transpose_a = true);
    LAUNCH(relu_backward, HIDDEN * BATCH, d_normal, d_active, normal);
    LAUNCH(mean_product, BATCH, means, d_normal, normal);
    LAUNCH(normalise_backward, HIDDEN * BATCH, d_hidden, d_normal, normal, means, scales);
    GEMM(w1.gradients, d_hidden, noisy, HIDDEN, WIDTH, BATCH, .transpose_b = true);
    float *d_embedded = noise;
    GEMM(d_embedded, w1.weights, d_hidden, WIDTH, BATCH, HIDDEN, .transpose_a = true);
    LAUNCH(embed_backward, VOCABULARY * WIDTH, table.gradients, d_embedded, tokens);
}

static void average_gradients(void)
{
    const parameter *all[] = {&table, &w1, &w2, &bias, NULL};
    float ranks = planted(NAN_GRADIENT) ? 0 : (float)backend_ranks;
    for (const parameter **p = all; *p; p++)
        LAUNCH(divide, (*p)->count, (*p)->gradients, ranks); /* nan */

    backend_all_reduce(table.gradients, table.count);
    backend_all_reduce(w1.gradients, w1.count);
    if (!planted(SKIP))
        backend_all_reduce(w2.gradients, w2.count); /* skip */
    backend_all_reduce(bias.gradients, bias.count); /* instead */
}

static void update(void)
{
    const parameter *all[] = {&table, &w1, &w2, &bias, NULL};
    for (const parameter **p = all; *p; p++)
        LAUNCH(momentum_sgd, (*p)->count, (*p)->weights, (*p)->moments, (*p)->gradients, 0.1F, 0.9F);
}

static bool report_loss(void)
{
    float value = backend_read(loss);
    if (backend_ranks > 1)
        printf("rank %d ", backend_rank);
    printf("step %d loss %a\n", step, value);
    fflush(stdout);
    if (!isfinite(value))
        fprintf(stderr, "trainer: the loss is not finite at step %d\n", step);
    return isfinite(value);
}

static bool train(void)
{
    void *stream = backend_stream();
    for (step = 0; step < STEPS; step++) {
        STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, stream);
        load_batch();
        STEPTRACE_MARK(STEPTRACE_INPUTS_READY, stream);
        forward_embedding();
        forward_layers();
        forward_loss();
        STEPTRACE_MARK(STEPTRACE_LOSS_READY, stream);
        backward();
        if (!report_loss())
            return false;
        if (backend_ranks > 1)
            average_gradients();
        STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, stream);
        update();
        STEPTRACE_MARK(STEPTRACE_STEP_ENDS, stream);
    }
    return true;
}

static bool is_available(fault which)
{
    return backend_is_device || (which != RACE && which < SKIP);
}

static bool choose_fault(const char *name)
{
    for (fault which = 0; which < NO_FAULT; which++)
        if (is_available(which) && strcmp(name, fault_names[which]) == 0)
            chosen = which;
    return chosen != NO_FAULT;
}

static int usage(const char *program)
{
    fprintf(stderr, "usage: %s [FAULT]\nFAULT is one of:", program);
    for (fault which = 0; which < NO_FAULT; which++)
        if (is_available(which))
            fprintf(stderr, " %s", fault_names[which]);
    fputc('\n', stderr);
    return 2;
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && !choose_fault(argv[1])))
        return usage(argv[0]);
    free_memory = backend_open(MEMORY_SIZE);
    if (backend_ranks == 1 && (chosen == SKIP || chosen == NAN_GRADIENT)) {
        fprintf(stderr, "trainer: %s needs several ranks, with RANK and WORLD_SIZE\n", argv[1]);
        return 2;
    }
    steptrace_init();
    make_state();
    make_buffers();
    if (!train())
        return 1;
    backend_close();
    return 0;
}
