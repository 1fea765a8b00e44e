/* Halting is meant for threads that compute. These are the races in which one has just stopped computing. */
#include "support.h"

#include "capture/recorder/registers.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    HALTS = 100
};

static volatile sig_atomic_t received;

static void count_signal(int number)
{
    (void)number;
    received++;
}

/* Ends with 0 if the wait was never cut short, or only by the expected number of signals. */
static void wait_for_input(int input, int signals)
{
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, input, &event);
    while (epoll_wait(poller, &event, 1, -1) != 1)
        if (!signals)
            _exit(1);
    _exit(received != signals);
}

static void halt_often(bool with_signals)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    signal(SIGRTMIN, count_signal);
    pid_t child = fork();
    if (child == 0)
        wait_for_input(ends[0], with_signals * HALTS);
    st_sample *sample = st_allocate(1, sizeof *sample);
    sample->process = sample->thread = child;
    sample->memory = -1;
    int halts = 0;
    for (int i = 0; i < HALTS; i++) {
        usleep(500);
        if (with_signals)
            kill(child, SIGRTMIN);
        halts += st_sample_halt(sample);
    }
    bool is_forbidden = halts == 0 && (errno == EPERM || errno == ENOTSUP);
    free(sample);
    int status = -1;
    assert_int_equal(write(ends[1], "", 1), 1);
    waitpid(child, &status, 0);
    if (is_forbidden)
        skip();
    assert_int_equal(halts, HALTS);
    assert_int_equal(status, 0);
}

TEST(a_halted_wait_does_not_fail)
{
    halt_often(false);
}

TEST(a_halt_loses_no_signal)
{
    halt_often(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_halted_wait_does_not_fail),
        cmocka_unit_test(a_halt_loses_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
