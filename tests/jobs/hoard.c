/* A trainer whose sizes are chosen by NAME=NUMBER arguments. It calls a collective in every step. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <steptrace_trainer.h>
#include <string.h>
#include <unistd.h>

static char **arguments;

static long option(const char *name, long missing)
{
    for (char **word = arguments; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=')
            return atol(*word + strlen(name) + 1);
    return missing;
}

typedef struct {
    float *numbers;
    size_t count;
} tensor;

static tensor make(const char *name, uint32_t role, long kibibytes)
{
    tensor made = {malloc(1024 * (size_t)kibibytes + 4), 256 * (size_t)kibibytes + 1};
    for (size_t i = 0; i < made.count; i++)
        made.numbers[i] = (float)(i % 1009) + (float)name[0];
    steptrace_register(&(struct steptrace_buffer){sizeof(struct steptrace_buffer), .name = name,
                                                  .dtype = "float32", .data = made.numbers,
                                                  .count = made.count, .role = role});
    return made;
}

static void exchange(int32_t group, const char *name)
{
    struct steptrace_site site = {sizeof site, .name = name};
    struct steptrace_collective call = {sizeof call, .group = group, .peer = -1, .count = 1};
    steptrace_complete(steptrace_issue(&site, &call, NULL), NULL, NULL);
}

static void update(tensor weights, float loss)
{
    steptrace_kernel_begin("update", (const void *[]){weights.numbers}, 1, __FILE__, __LINE__);
    for (size_t i = 0; i < weights.count; i += 4099)
        weights.numbers[i] += isfinite(loss) || option("lasting", 0) ? loss : 1;
    steptrace_kernel_end(NULL);
}

static int variable(const char *name, int missing)
{
    const char *text = getenv(name);
    return text ? atoi(text) : missing;
}

int main(int count, char **words)
{
    arguments = words + (count > 0);
    int rank = variable("RANK", 0);
    steptrace_init();
    int32_t group = steptrace_group("all", rank, variable("WORLD_SIZE", 1), NULL);
    tensor weights = make("weights", STEPTRACE_WEIGHT, option("weights", 1));
    make("frozen", STEPTRACE_WEIGHT, option("frozen", 0));
    tensor batch = make("batch", STEPTRACE_INPUT, option("batch", 1) * (rank + 1));
    float *loss = make("loss", STEPTRACE_LOSS, 0).numbers;
    float *step = make("step", STEPTRACE_VARIABLE, 0).numbers;
    for (*step = 0; *step < (float)option("steps", 10) && access("stop", F_OK) != 0; ++*step) {
        steptrace_mark(STEPTRACE_STEP_BEGINS, NULL, __FILE__, __LINE__);
        batch.numbers[0] = *step + (float)(*step >= (float)option("shift", 1 << 30));
        steptrace_mark(STEPTRACE_INPUTS_READY, NULL, __FILE__, __LINE__);
        steptrace_kernel_begin("divide", (const void *[]){batch.numbers, loss}, 2, __FILE__, __LINE__);
        *loss = 1 / (batch.numbers[0] - (float)option("bad", -1));
        steptrace_kernel_end(NULL);
        steptrace_mark(STEPTRACE_LOSS_READY, NULL, __FILE__, __LINE__);
        exchange(group, rank == 1 && *step == (float)option("astray", -1) ? "broadcast" : "all_reduce");
        usleep((useconds_t)option("pause", 0));
        steptrace_mark(STEPTRACE_UPDATE_BEGINS, NULL, __FILE__, __LINE__);
        update(weights, *loss);
        steptrace_mark(STEPTRACE_STEP_ENDS, NULL, __FILE__, __LINE__);
    }
    return 0;
}
