#include "nightly/keeper.h"

#include "base/files.h"
#include "base/text.h"
#include "capture/recorder/family.h"
#include "nightly/git.h"
#include "nightly/limit.h"
#include "nightly/segments.h"
#include "replay/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_MICROSECONDS = 5000,
    NOT_FOUND = 127
};

static void become_command(const st_kept_command *kept)
{
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (kept->output)
        dup2(open(kept->output, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    if (kept->directory) {
        st_git_leave_repository();
        setenv("PWD", kept->directory, 1);
    }
    if (kept->prepare)
        kept->prepare(kept->argument);
    if (!kept->directory || chdir(kept->directory) == 0)
        execvp(kept->command[0], kept->command);
    st_say("cannot run %s: %s", kept->command[0], strerror(errno));
    _exit(NOT_FOUND);
}

/* Orphans are reaped as they end, since the job may be waiting for one to be gone. */
static bool reap(pid_t command, int *status)
{
    int own;
    for (pid_t ended; (ended = waitpid(-1, &own, WNOHANG)) > 0;) {
        if (ended == command) {
            *status = own;
            return true;
        }
    }
    return false;
}

static void keep(const st_kept_command *kept, int *status)
{
    st_supervision supervision;
    st_segments segments;
    st_supervision_begin(&supervision);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    st_segments_begin(&segments);
    pid_t child = fork();
    if (child == 0) {
        st_supervision_enter_child(&supervision);
        become_command(kept);
    }
    for (int received = SIGCHLD; child > 0 && !reap(child, status) && (received < 0 || received == SIGCHLD);)
        received = sigwaitinfo(&supervision.watched, NULL);
    st_family family = {.command = getpid()};
    st_family_update(&family);
    for (size_t i = 0; i < family.members.count; i++)
        st_segments_note(&segments, family.members.items[i].id);
    st_family_kill(&family);
    st_end_descendants();
    st_segments_end(&segments);
    _exit(0);
}

bool st_keeper_start(st_keeper *keeper, const st_kept_command *command, st_error *error)
{
    keeper->status = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    st_need(keeper->status != MAP_FAILED);
    *keeper->status = W_EXITCODE(0, SIGKILL);
    st_status_line(NULL);
    keeper->id = fork();
    if (keeper->id == 0)
        keep(command, keeper->status);
    return keeper->id > 0 || st_fail(error, "cannot start %s: %s", command->command[0], strerror(errno));
}

bool st_keeper_wait(st_keeper *keeper, double seconds)
{
    for (int64_t began = st_steady_time(); keeper->id; usleep(POLL_MICROSECONDS)) {
        if (waitpid(keeper->id, NULL, WNOHANG) != 0)
            keeper->id = 0;
        else if (st_limit_is_reached() || (double)(st_steady_time() - began) > seconds * ST_SECOND)
            return false;
    }
    return true;
}

int st_keeper_finish(st_keeper *keeper)
{
    if (keeper->id > 0 && kill(keeper->id, SIGTERM) == 0)
        waitpid(keeper->id, NULL, 0);
    int status = *keeper->status;
    munmap(keeper->status, sizeof status);
    *keeper = (st_keeper){0};
    return status;
}
