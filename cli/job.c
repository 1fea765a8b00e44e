#include "cli/job.h"

#include "base/array.h"
#include "base/files.h"
#include "base/text.h"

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

int st_job_run(char **command, void (*prepare)(const void *), const void *argument, int64_t *interrupted)
{
    *interrupted = 0;
    const int signals[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t watched;
    sigset_t before;
    sigemptyset(&watched);
    for (size_t i = 0; i < ST_COUNT(signals); i++)
        sigaddset(&watched, signals[i]);
    sigprocmask(SIG_BLOCK, &watched, &before);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &before, NULL);
        prepare(argument);
        execvp(command[0], command);
    }
    if (child <= 0) {
        int status = errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
        st_say("cannot run %s: %s", command[0], strerror(errno));
        if (child == 0)
            _exit(status);
        return W_EXITCODE(status, 0);
    }
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t received;
        int number = sigwaitinfo(&watched, &received);
        *interrupted = st_wall_time() - *interrupted > longest_grace ? 0 : *interrupted;
        if (!*interrupted && (number == SIGINT || number == SIGTERM))
            *interrupted = st_wall_time();
        /* What the terminal sends, the job gets too. */
        if (number > 0 && number != SIGCHLD && received.si_code != SI_KERNEL)
            kill(child, number);
    }
    return status; /* signals stay held, so that the trace gets finished */
}
