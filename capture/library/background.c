#include "capture/library/background.h"

#include "base/digest.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

enum {
    MOST_DIGESTERS = 8 /* more would only wait for memory */
};

static bool start(pthread_t *thread, void *(*work)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

bool st_run_in_background(void *(*work)(void *))
{
    pthread_t thread;
    bool started = start(&thread, work, NULL);
    if (started) {
        pthread_setname_np(thread, "steptrace");
        pthread_detach(thread);
    }
    return started;
}

typedef struct {
    void (*work)(void *);
    void *argument;
} task;

static void *help(void *given)
{
    const task *shared = given;
    shared->work(shared->argument);
    return NULL;
}

/* The helpers end with the work, so a fork finds none, and they take nothing from the job in between. */
static void share(void (*work)(void *), void *argument, unsigned threads, unsigned flags)
{
    (void)flags;
    pthread_t helpers[MOST_DIGESTERS];
    task shared = {work, argument};
    unsigned count = 0;
    while (count + 1 < threads && start(&helpers[count], help, &shared))
        count++;
    work(argument);
    while (count)
        pthread_join(helpers[--count], NULL);
}

void st_use_free_cores(int64_t local_ranks)
{
    cpu_set_t allowed;
    int64_t cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) / local_ranks : 1;
    st_digest_use_spare_threads(share, cores < MOST_DIGESTERS ? (unsigned)cores : MOST_DIGESTERS);
}
