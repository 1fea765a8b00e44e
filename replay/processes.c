#include "replay/processes.h"

#include "base/array.h"
#include "base/files.h"
#include "base/map.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SECONDS_AFTER_DEBUGGER = 5
};

void st_supervision_begin(st_supervision *supervision)
{
    const int signals[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    supervision->interruption = 0;
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&supervision->watched);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction action;
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&supervision->watched, signals[i]);
    }
    sigprocmask(SIG_BLOCK, &supervision->watched, &supervision->before);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void st_supervision_enter_child(const st_supervision *supervision)
{
    setsid();
    st_supervision_enter_attended(supervision);
}

void st_supervision_enter_attended(const st_supervision *supervision)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &supervision->before, NULL);
}

bool st_is_interrupted(void)
{
    sigset_t held;
    return sigpending(&held) == 0 && (sigismember(&held, SIGINT) || sigismember(&held, SIGTERM) ||
                                      sigismember(&held, SIGHUP) || sigismember(&held, SIGQUIT));
}

static size_t reap(st_process *ranks, size_t count)
{
    size_t running = 0;
    for (size_t i = 0; i < count; i++) {
        if (ranks[i].running && waitpid(ranks[i].id, &ranks[i].status, WNOHANG) != 0)
            ranks[i].running = false;
        running += ranks[i].running;
    }
    return running;
}

static st_map spared;

static FILE *open_children(void)
{
    st_path path;
    st_path_set(path, "/proc/self/task/%d/children", getpid());
    return fopen(path, "re");
}

void st_spare_child(pid_t child, bool is_spared)
{
    st_need(st_map_set(&spared, (uint64_t)child, is_spared));
}

void st_spare_inherited_children(void)
{
    FILE *children = open_children();
    for (int child; children && fscanf(children, "%d", &child) == 1;)
        st_spare_child(child, true);
    if (children)
        fclose(children);
}

/* Ending a child hands its own children over. */
void st_end_descendants(void)
{
    for (bool found = true; found;) {
        FILE *children = open_children();
        found = false;
        for (int child; children && !found && fscanf(children, "%d", &child) == 1;)
            found = child > 0 && st_map_get(&spared, (uint64_t)child) != true && kill(child, SIGKILL) == 0 &&
                    waitpid(child, NULL, 0) == child;
        if (children)
            fclose(children);
    }
}

/* A running rank that no time limit holds for, or NULL. */
static const st_process *find_unhurried(const st_process *ranks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ranks[i].running && ranks[i].unhurried)
            return &ranks[i];
    return NULL;
}

static int64_t in_seconds(double seconds)
{
    return st_steady_time() + (int64_t)(seconds * ST_SECOND);
}

bool st_supervision_wait(st_supervision *supervision, st_process *ranks, size_t count, double seconds,
                         bool (*gives_up)(void *), void *argument)
{
    int64_t deadline = in_seconds(seconds);
    bool was_attended = false;
    size_t running;
    while ((running = reap(ranks, count)) > 0 && !supervision->interruption) {
        const st_process *unhurried = seconds > 0 ? find_unhurried(ranks, count) : NULL;
        was_attended |= unhurried && unhurried->attended;
        int64_t soon = in_seconds(was_attended ? SECONDS_AFTER_DEBUGGER : ST_STRAGGLER_SECONDS);
        if (unhurried || (running < count && soon < deadline))
            deadline = soon;
        if (!unhurried && (st_steady_time() >= deadline || gives_up(argument)))
            break;
        int received =
            sigtimedwait(&supervision->watched, NULL, &(struct timespec){.tv_nsec = ST_SECOND / 4});
        bool is_for_debugger = was_attended && (received == SIGINT || received == SIGQUIT);
        if (received > 0 && received != SIGCHLD && !is_for_debugger)
            supervision->interruption = received;
    }
    for (size_t i = 0; i < count; i++) {
        kill(-ranks[i].id, SIGKILL);
        if (ranks[i].running) {
            kill(ranks[i].id, SIGKILL);
            waitpid(ranks[i].id, &ranks[i].status, 0);
        }
    }
    st_end_descendants();
    return running == 0 || was_attended;
}

void st_supervision_end(const st_supervision *supervision)
{
    if (supervision->interruption)
        raise(supervision->interruption);
    sigprocmask(SIG_SETMASK, &supervision->before, NULL);
}
