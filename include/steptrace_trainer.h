/* The API for trainers in C, C++ or CUDA. docs/native.md explains it.
 *
 *     steptrace_init();
 *     STEPTRACE_REGISTER(.name = "step", .dtype = "int32", .data = &step, .count = 1,
 *                        .role = STEPTRACE_VARIABLE);
 *     ... likewise the weights, moments, generators, inputs and loss ...
 *     for (step = 0; step < steps; step++) {
 *         STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, stream);
 *         load_batch();
 *         STEPTRACE_MARK(STEPTRACE_INPUTS_READY, stream);
 *         forward();
 *         STEPTRACE_MARK(STEPTRACE_LOSS_READY, stream);
 *         backward();
 *         STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, stream);
 *         update();
 *         STEPTRACE_MARK(STEPTRACE_STEP_ENDS, stream);
 *     }
 *
 * Outside `steptrace record` and `steptrace replay` every call does nothing. Call these from one thread. */
#ifndef STEPTRACE_TRAINER_H
#define STEPTRACE_TRAINER_H

#include "steptrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Joins the trace. Call it before changing the working directory. Returns an enum steptrace_mode. */
int steptrace_init(void);

struct steptrace_buffer {
    uint32_t size; /* sizeof(struct steptrace_buffer) */
    int32_t line;  /* where it was registered */
    const char *file;
    const char *name;  /* registering a name again replaces it, and with a count of 0 removes it */
    const char *dtype; /* PyTorch's name, such as "float32" or "int64"; NULL for bytes, as of a generator */
    void *data;
    uint64_t count; /* of elements */
    uint32_t role;  /* an enum steptrace_role up to STEPTRACE_LOSS, or STEPTRACE_SCRATCH */
    uint32_t flags; /* any of STEPTRACE_ON_DEVICE and STEPTRACE_REPLICATED */
};

/* The role of activations and other buffers that each step writes before it reads them. They are never
 * stored, but kernels' digests and findings name them. */
#define STEPTRACE_SCRATCH 0

/* The strings are copied. Returns 0, with a warning and the end of the recording, for a bad buffer. */
int steptrace_register(const struct steptrace_buffer *buffer);

#define STEPTRACE_REGISTER(...) \
    do { \
        const struct steptrace_buffer steptrace_buffer_ = { \
            .size = sizeof steptrace_buffer_, .line = __LINE__, .file = __FILE__, __VA_ARGS__}; \
        steptrace_register(&steptrace_buffer_); \
    } while (0)

enum steptrace_mark {
    STEPTRACE_STEP_BEGINS = 1,   /* saves the state; a replay restores it, and may jump to a later step */
    STEPTRACE_INPUTS_READY = 2,  /* saves the inputs, or restores them; once in each micro-batch */
    STEPTRACE_LOSS_READY = 3,    /* digests the loss; once in each micro-batch */
    STEPTRACE_UPDATE_BEGINS = 4, /* weights and moments may change from here on */
    STEPTRACE_STEP_ENDS = 5,     /* digests the state; a replay that is complete ends the process here */
};

/* `stream` is the CUDA stream on which the buffers are up to date, or NULL for the default one. */
void steptrace_mark(uint32_t mark, void *stream, const char *file, int line);
#define STEPTRACE_MARK(mark, stream) steptrace_mark(mark, stream, __FILE__, __LINE__)

/* Make a function on the host an event, as launches on a GPU are without any call. `pointers` are those
 * that it is given, into registered buffers. `error` describes a status of failure, or is NULL. */
void steptrace_kernel_begin(const char *name, const void *const *pointers, size_t count, const char *file,
                            int line);
void steptrace_kernel_end(const char *error);

#ifdef __cplusplus
}
#endif

#endif
