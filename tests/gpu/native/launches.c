/* A trainer of tiny kernels. `suite_launches FAULT COUNT` times COUNT launches in each step, and in the last
 * follows them with a kernel that goes wrong and three that do not. */
#include "common.h"

#include <signal.h>
#include <stdlib.h>
#include <steptrace_trainer.h>
#include <string.h>
#include <unistd.h>

enum {
    LAST_STEP = 9
};

/* Each of these goes wrong when given no word. */
static const char *const culprits[][2] = {
    {"illegal", "suite_store"},
    {"assert", "suite_assert"},
    {"spin", "suite_spin"},
    {"killed", "suite_spin"},
};

static const char *culprit_of(const char *fault)
{
    for (size_t i = 0; i < COUNT(culprits); i++)
        if (strcmp(fault, culprits[i][0]) == 0)
            return culprits[i][1];
    fail("usage: suite_launches illegal|assert|spin|killed COUNT");
}

/* Errors are left for the next wait to find, as in most programs. */
static void repeat(CUfunction kernel, CUstream stream, CUdeviceptr word, long count)
{
    for (long i = 0; i < count; i++)
        launch_single(kernel, stream, word);
}

/* The wait ends while the driver is still writing a dump, which an exit would cut short. */
static CUresult wait_for(CUstream stream)
{
    CUresult result = cuStreamSynchronize(stream);
    if (result != CUDA_SUCCESS && getenv("CUDA_COREDUMP_FILE"))
        sleep(3);
    return result;
}

int main(int argc, char **argv)
{
    const char *name = culprit_of(argc == 3 ? argv[1] : "");
    long count = strtol(argv[2], NULL, 10);
    CUstream stream = open_device();
    CUfunction before = kernel_named("suite_before");
    CUfunction culprit = kernel_named(name);
    CUfunction after = kernel_named("suite_after");
    CUdeviceptr word = allocate(sizeof(uint32_t));
    CHECK(cuMemsetD8Async(word, 0, sizeof(uint32_t), stream));
    static int32_t step;
    steptrace_init();
    STEPTRACE_REGISTER(.name = "step", .dtype = "int32", .data = &step, .count = 1,
                       .role = STEPTRACE_VARIABLE);
    STEPTRACE_REGISTER(.name = "word", .dtype = "int32", .data = (void *)word, .count = 1,
                       .role = STEPTRACE_WEIGHT, .flags = STEPTRACE_ON_DEVICE);
    for (step = 0; step <= LAST_STEP; step++) {
        STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, stream);
        STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, stream);
        double began = seconds();
        repeat(before, stream, word, count);
        launch_single(culprit, stream, step == LAST_STEP ? 0 : word);
        repeat(after, stream, word, 3);
        if (step == LAST_STEP) {
            sleep(1);
            print_figure("planted", step);
            if (strcmp(argv[1], "killed") == 0)
                raise(SIGKILL);
        }
        CHECK(wait_for(stream));
        print_figure("microseconds", (seconds() - began) * 1e6 / (double)(count + 4));
        STEPTRACE_MARK(STEPTRACE_STEP_ENDS, stream);
    }
    return 0;
}
