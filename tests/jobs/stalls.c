/* A native trainer that stalls in step 3. Its argument says how. */
#include <steptrace_trainer.h>

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LARGE = 1 << 20
};

static atomic_int over, disturbed;
static int pipe_ends[2], sockets[2], poller;
static char bytes[LARGE];

static void expect(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "disturbed: %s (%s)\n", what, strerror(errno));
        disturbed = 1;
    }
}

static void on_signal(int number)
{
    disturbed = number;
}

static void *wait_in_epoll(void *unused)
{
    expect(epoll_wait(poller, &(struct epoll_event){0}, 1, -1) == 1, "epoll_wait");
    return unused;
}

static void *wait_in_recv(void *unused)
{
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 600}, sizeof(struct timeval));
    expect(recv(sockets[0], &(char){0}, 1, MSG_PEEK) == 1, "recv");
    return unused;
}

static void *wait_in_write(void *unused)
{
    expect(write(pipe_ends[1], bytes, LARGE) == LARGE, "write");
    return unused;
}

static void *wait_in_poll(void *unused)
{
    expect(poll(&(struct pollfd){.fd = sockets[0], .events = POLLIN}, 1, -1) == 1, "poll");
    return unused;
}

static void *sleep_in_turns(void *unused)
{
    while (!over)
        expect(usleep(300000) == 0, "usleep");
    return unused;
}

static void *compute_and_wait(void *unused)
{
    int empty = epoll_create1(0);
    while (!over) {
        for (volatile int i = 0; i < 10000000; i++)
            continue;
        expect(epoll_wait(empty, &(struct epoll_event){0}, 1, 20) == 0, "a short epoll_wait");
    }
    return unused;
}

static void await_stacks(int times)
{
    char path[4096];
    struct stat now;
    struct timespec last = {0};
    snprintf(path, sizeof path, "%s/attempt-0/rank-0/stacks.h5", getenv("STEPTRACE_TRACE"));
    for (; times > 0; usleep(20000)) {
        if (stat(path, &now) == 0 && memcmp(&now.st_mtim, &last, sizeof last) != 0) {
            last = now.st_mtim;
            times--;
        }
    }
}

/* Waits in ways that a signal or a debugger would cut short, while its stacks are taken twice. */
static void be_sensitive(void)
{
    void *(*waits[])(void *) = {wait_in_epoll, wait_in_recv,   wait_in_write,
                                wait_in_poll,  sleep_in_turns, compute_and_wait};
    pthread_t threads[sizeof waits / sizeof *waits];
    for (int number = 1; number < NSIG; number++)
        signal(number, on_signal);
    poller = epoll_create1(0);
    expect(pipe(pipe_ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "setting up");
    epoll_ctl(poller, EPOLL_CTL_ADD, sockets[0], &(struct epoll_event){.events = EPOLLIN});
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++)
        pthread_create(&threads[i], NULL, waits[i], NULL);
    await_stacks(2);
    over = 1;
    expect(write(sockets[1], "", 1) == 1, "waking");
    for (long left = LARGE; left > 0 && !disturbed;)
        left -= read(pipe_ends[0], bytes, LARGE);
    for (size_t i = 0; i < sizeof waits / sizeof *waits && !disturbed; i++)
        pthread_join(threads[i], NULL);
    _exit(disturbed);
}

static inline __attribute__((always_inline)) void spin(void)
{
    while (!over) /* spin */
        continue;
}

static __attribute__((noinline)) void stall(const char *how)
{
    if (strcmp(how, "spin") == 0)
        spin();
    if (strcmp(how, "pause") == 0)
        pause(); /* pause */
    be_sensitive();
}

int main(int count, char **words)
{
    float weight = 0;
    steptrace_init();
    STEPTRACE_REGISTER(.name = "weight", .dtype = "float32", .data = &weight, .count = 1,
                       .role = STEPTRACE_WEIGHT);
    for (int step = 0; step < 6; step++) {
        STEPTRACE_MARK(STEPTRACE_STEP_BEGINS, NULL);
        if (step == 3 && count > 1)
            stall(words[1]);
        STEPTRACE_MARK(STEPTRACE_UPDATE_BEGINS, NULL);
        weight += 1;
        STEPTRACE_MARK(STEPTRACE_STEP_ENDS, NULL);
    }
    return 0;
}
