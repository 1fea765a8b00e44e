#include "capture/library/background.h"

#include <pthread.h>
#include <signal.h>

bool st_run_in_background(void *(*work)(void *))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        pthread_setname_np(thread, "steptrace");
        pthread_detach(thread);
    }
    return started;
}
