#include "cli/job.h"

#include "base/files.h"
#include "base/text.h"
#include "cli/witness.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CANNOT_EXECUTE = 126,
    NOT_FOUND = 127
};

/* A job that goes on for longer has taken the signal for something else. */
static const int64_t longest_grace = 600LL * ST_SECOND;

static int check_path(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return NOT_FOUND;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : CANNOT_EXECUTE;
}

int st_job_check(const char *program, st_error *error)
{
    int status = strchr(program, '/') ? check_path(program) : NOT_FOUND;
    const char *search = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (const char *at = strchr(program, '/') ? NULL : search; at && status;
         at = strchr(at, ':'), at += at != NULL) {
        int length = (int)strcspn(at, ":");
        st_path path;
        if (st_path_set(path, "%.*s%s%s", length, at, length ? "/" : "", program) && check_path(path) == 0)
            status = 0;
    }
    if (status == NOT_FOUND)
        st_error_set(error, "cannot run %s: command not found. Next: check its name and PATH", program);
    if (status == CANNOT_EXECUTE)
        st_error_set(error, "cannot run %s: it is not executable. Next: put its interpreter before it",
                     program);
    return status;
}

void st_job_hold_signals(st_job *job)
{
    *job = (st_job){0};
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &job->mask);
}

static sigset_t only(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static void discard(int number)
{
    sigset_t set = only(number);
    sigtimedwait(&set, NULL, &(struct timespec){0});
}

/* Lets a signal do to this process what it does by default. */
static void undergo(int number)
{
    sigset_t set = only(number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool is_waiting(int number)
{
    sigset_t waiting;
    return sigpending(&waiting) == 0 && sigismember(&waiting, number);
}

static pid_t start(st_job *job, char **command, void (*prepare)(const void *), const void *argument)
{
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &job->mask, NULL);
        if (prepare)
            prepare(argument);
        execvp(command[0], command);
    }
    if (child <= 0) {
        int status = errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
        st_say("cannot run %s: %s", command[0], strerror(errno));
        if (child == 0)
            _exit(status);
        job->wait_status = W_EXITCODE(status, 0);
    }
    return child;
}

typedef struct {
    st_job *job;
    pid_t child;
    st_witness witness;
    int stop; /* the signal that asked for a stop, as Ctrl-Z does, or 0 */
    bool is_stopped;
} relay;

static void note(relay *self, const siginfo_t *received)
{
    st_job *job = self->job;
    int number = received->si_signo;
    job->interrupted = st_wall_time() - job->interrupted > longest_grace ? 0 : job->interrupted;
    if (!job->interrupted && (number == SIGINT || number == SIGTERM))
        job->interrupted = st_wall_time();
    job->had_ctrl_c |= number == SIGINT && received->si_code == SI_KERNEL;
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
        self->stop = number == SIGCONT ? 0 : number;
}

static void pass_on(relay *self, const siginfo_t *received)
{
    int number = received->si_signo;
    note(self, received);
    if (number == SIGCHLD || received->si_pid == getpid()) /* a write of our own failed */
        return;
    if (st_witness_has_seen(&self->witness, number) && getpgid(self->child) == getpgrp())
        discard(
            number); /* the witness cannot count, so one that has followed is taken to be of the same kind */
    else
        kill(self->child, number);
}

/* A shell sees only this process, which therefore stops when the job does. */
static bool is_running(relay *self)
{
    int status = 0;
    for (pid_t changed; (changed = waitpid(self->child, &status, WNOHANG | WUNTRACED | WCONTINUED)) != 0;) {
        if (changed < 0 || WIFEXITED(status) || WIFSIGNALED(status)) {
            self->job->wait_status = status;
            return false;
        }
        self->is_stopped = WIFSTOPPED(status);
    }
    if (self->stop && self->is_stopped && !is_waiting(SIGCONT)) {
        undergo(self->stop);
        self->stop = 0;
    }
    return true;
}

void st_job_run(st_job *job, char **command, void (*prepare)(const void *), const void *argument)
{
    relay self = {.job = job, .child = start(job, command, prepare, argument)};
    if (self.child < 0)
        return;
    st_witness_start(&self.witness, command);
    sigset_t all;
    sigfillset(&all);
    siginfo_t received;
    while (is_running(&self))
        if (sigwaitinfo(&all, &received) > 0)
            pass_on(&self, &received);
    /* The job may have died of it before it was taken here. */
    while (sigtimedwait(&all, &received, &(struct timespec){0}) > 0)
        note(&self, &received);
    st_witness_end(&self.witness);
}

int st_job_exit_status(const st_job *job)
{
    if (!WIFSIGNALED(job->wait_status))
        return WEXITSTATUS(job->wait_status);
    if (WTERMSIG(job->wait_status) == SIGINT && job->had_ctrl_c)
        undergo(SIGINT);
    return 128 + WTERMSIG(job->wait_status);
}
