/* A trainer whose steps take microseconds, for tests that disturb or kill it. Each step prints its number and
 * its loss once it has ended. Arguments:
 *   steps=N, status=N  how long it trains, and how it exits
 *   wait=N             before step N it prints "waiting" and reads a line
 *   files=1            it opens files until there is no descriptor left, and prints how many it got
 *   abort=N            it aborts in step N
 *   linger=N           a replay stays in step N for ever, with a daemon and the shared memory $LINGERING */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <steptrace_trainer.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WIDTH = 8192
};

static char **words;
static int step;
static float weights[WIDTH], frozen[WIDTH], batch[WIDTH], loss;

static int option(const char *name, int missing)
{
    for (char **word = words; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=')
            return atoi(*word + strlen(name) + 1);
    return missing;
}

static void linger(void)
{
    if (fork() == 0 && setsid() > 0)
        (void)shm_open(getenv("LINGERING"), O_RDWR | O_CREAT, 0600);
    for (;;)
        pause();
}

static void train(void)
{
    STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, NULL);
    for (int i = 0; i < WIDTH; i++)
        batch[i] = (float)((step * 31 + i) % 4093) / 4093;
    STEPTRACE_MARK(STEPTRACE_INPUTS_READY, NULL);
    loss = weights[step % WIDTH] + frozen[step % WIDTH];
    if (step == option("linger", -1) && getenv("LINGERING"))
        linger();
    if (step == option("abort", -1))
        abort();
    STEPTRACE_MARK(STEPTRACE_LOSS_READY, NULL);
    STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, NULL);
    steptrace_kernel_begin("update", (const void *[]){weights, batch}, 2, __FILE__, __LINE__);
    for (int i = 0; i < WIDTH; i++)
        weights[i] += (batch[i] - weights[i]) / 8;
    steptrace_kernel_end(NULL);
    STEPTRACE_MARK(STEPTRACE_STEP_ENDS, NULL);
}

#define REGISTER(array, length, kind) \
    STEPTRACE_REGISTER(.name = #array, .dtype = "float32", .data = &(array), .count = (length), \
                       .role = (kind))

int main(int argc, char **argv)
{
    words = argv + (argc > 0);
    setlinebuf(stdout);
    steptrace_init();
    for (int i = 0; i < WIDTH; i++)
        frozen[i] = (float)i;
    STEPTRACE_REGISTER(.name = "step", .dtype = "int32", .data = &step, .count = 1,
                       .role = STEPTRACE_VARIABLE);
    REGISTER(weights, WIDTH, STEPTRACE_WEIGHT);
    REGISTER(frozen, WIDTH, STEPTRACE_WEIGHT);
    REGISTER(batch, WIDTH, STEPTRACE_INPUT);
    REGISTER(loss, 1, STEPTRACE_LOSS);
    for (step = 0; step < option("steps", 40); step++) {
        if (step == option("wait", -1) && puts("waiting") >= 0)
            getchar();
        train();
        printf("%d %a\n", step, loss);
    }
    int files = 0;
    while (option("files", 0) && open("/dev/null", O_RDONLY) >= 0)
        files++;
    printf("%d files\n", files);
    return option("status", 0);
}
