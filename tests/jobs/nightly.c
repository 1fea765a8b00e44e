/* A tiny trainer for nightly checks. Arguments such as `change=7` say at which step something happens, on the
 * last rank. CHANGE does what that one does, for a repository's commits. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <steptrace_trainer.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHANGE (-1)
#define FAIL (-1)

#define KERNEL(function, to, from, factor) \
    do { \
        steptrace_kernel_begin(#function, (const void *[]){to, from}, 2, __FILE__, __LINE__); \
        function(to, from, factor); \
        steptrace_kernel_end(NULL); \
    } while (0)

enum {
    WIDTH = 4
};

static char **words;
static int step;
static float weights[WIDTH], batch[WIDTH], hidden[WIDTH], loss[WIDTH];

static int option(const char *name, int missing)
{
    for (char **word = words; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=')
            return atoi(*word + strlen(name) + 1);
    return missing;
}

static int happens(const char *name, int missing)
{
    const char *rank = getenv("RANK");
    const char *ranks = getenv("WORLD_SIZE");
    return step == option(name, missing) && (!rank || !ranks || atoi(rank) + 1 == atoi(ranks));
}

static void scale(float *to, const float *from, float factor)
{
    for (int i = 0; i < WIDTH; i++)
        to[i] = from[i] * factor;
}

static void accumulate(float *to, const float *from, float factor)
{
    for (int i = 0; i < WIDTH; i++)
        to[i] += from[i] * factor;
}

/* Leaves a daemon and shared memory, and writes both processes' numbers. */
static void hang(void)
{
    char name[64];
    snprintf(name, sizeof name, "/dev/shm/nightly-%d", getpid());
    int file = open(name, O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, 4096) != 0 || mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 0) == MAP_FAILED)
        exit(3);
    pid_t daemon = fork();
    if (daemon)
        fprintf(stderr, "hanging %d %d\n", getpid(), daemon);
    else
        setsid();
    for (;;)
        pause();
}

static float read_offset(void)
{
    float offset = 0;
    FILE *file = option("data", 0) ? fopen("data/offset.txt", "r+") : NULL;
    if (option("data", 0) && (!file || fscanf(file, "%f", &offset) != 1 || fputs(" seen\n", file) < 0))
        exit(3);
    if (file)
        fclose(file);
    return offset + (option("unseeded", 0) ? (float)getpid() : 0);
}

int main(int argc, char **argv)
{
    words = argv + (argc > 0);
    steptrace_init();
    float offset = read_offset();
    STEPTRACE_REGISTER(.name = "step", .dtype = "int32", .data = &step, .count = 1,
                       .role = STEPTRACE_VARIABLE);
    STEPTRACE_REGISTER(.name = "weights", .dtype = "float32", .data = weights, .count = WIDTH,
                       .role = STEPTRACE_WEIGHT);
    STEPTRACE_REGISTER(.name = "batch", .dtype = "float32", .data = batch, .count = WIDTH,
                       .role = STEPTRACE_INPUT);
    STEPTRACE_REGISTER(.name = "hidden", .dtype = "float32", .data = hidden, .count = WIDTH,
                       .role = STEPTRACE_SCRATCH);
    STEPTRACE_REGISTER(.name = "loss", .dtype = "float32", .data = loss, .count = WIDTH,
                       .role = STEPTRACE_LOSS);
    for (step = 0; step < option("steps", 12) && !happens("end", -1); step++) {
        STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, NULL);
        for (int i = 0; i < WIDTH; i++)
            batch[i] = offset + (float)(step * WIDTH + i) / 7;
        STEPTRACE_MARK(STEPTRACE_INPUTS_READY, NULL);
        float factor = happens("change", CHANGE) ? 0.75F : happens("nan", -1) ? NAN : 0.5F;
        KERNEL(scale, hidden, batch, factor); /* change */
        KERNEL(scale, loss, hidden, 2);
        if (happens("fail", FAIL))
            abort();
        if (happens("hang", -1))
            hang();
        STEPTRACE_MARK(STEPTRACE_LOSS_READY, NULL);
        STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, NULL);
        KERNEL(accumulate, weights, loss, -0.1F);
        STEPTRACE_MARK(STEPTRACE_STEP_ENDS, NULL);
        printf("step %d\n", step);
        usleep(1000 * (unsigned)option("pause", 0));
    }
    return 0;
}
