#include "capture/library/trouble.h"

#include "base/process.h"
#include "capture/library/session.h"
#include "capture/warning.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    FEWEST_DESCRIPTORS = 64,
    MOST_LEFT_FREE = 256 << 20, /* of the disk, for the job's logs */
    PART_LEFT_FREE = 16,
    LOOKS_PER_MARGIN = 4
};

static st_session *const session = &st_the_session;

void st_trouble_print(const char *text)
{
    sigset_t raised;
    sigset_t before;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &before);
    if (dprintf(STDERR_FILENO, "steptrace: %s\n", text) < 0 && (errno == EPIPE || errno == EFBIG))
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void st_trouble_warn(const char *format, ...)
{
    static bool warned;
    const char *run = getenv(ST_ENV_RUN);
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!warned && (!run || st_warning_take(run)))
        st_trouble_print(text);
    warned = true;
}

void st_trouble_lose_snapshots(st_gap gap)
{
    static unsigned noted;
    if (noted & 1U << gap || session->mode != STEPTRACE_RECORD)
        return;
    noted |= 1U << gap;
    st_gap_mark(session->spool.directory, ".", gap, session->step);
    st_trouble_warn("snapshots are missing from step %" PRId64 " on: %s. The job and its records go on.",
                    session->step, st_gap_reason(gap));
}

bool st_trouble_check_recorder(void)
{
    struct ucred recorder = {0};
    getsockopt(session->link.socket, SOL_SOCKET, SO_PEERCRED, &recorder, &(socklen_t){sizeof recorder});
    bool is_gone = session->link.socket < 0;
    if (!is_gone && !st_process_is_stopped(recorder.pid))
        return true;
    st_trouble_lose_snapshots(is_gone ? ST_GAP_RECORDER_GONE : ST_GAP_RECORDER_STOPPED);
    return false;
}

/* Returns how much may be written before the next look. */
static uint64_t check_disk(void)
{
    struct stat spool;
    struct statvfs disk;
    if (fstat(session->spool.file, &spool) == 0 && spool.st_nlink == 0)
        st_session_stop("the trace was removed");
    if (fstatvfs(session->spool.directory, &disk) != 0 || disk.f_blocks == 0)
        return MOST_LEFT_FREE;
    uint64_t margin = (uint64_t)disk.f_blocks * disk.f_frsize / PART_LEFT_FREE;
    margin = margin < MOST_LEFT_FREE ? margin : MOST_LEFT_FREE;
    if ((uint64_t)disk.f_bavail * disk.f_frsize < margin)
        st_session_stop("the disk is nearly full, and the rest is left to the job");
    return margin / LOOKS_PER_MARGIN;
}

void st_trouble_look_around(void)
{
    static int64_t next_time;
    static uint64_t next_size;
    if (session->mode != STEPTRACE_RECORD ||
        (session->step_began < next_time && session->spool.total_size < next_size))
        return;
    next_time = session->step_began + ST_SECOND;
    next_size = session->spool.total_size + check_disk();
    st_link_collect_replies(&session->link);
    st_trouble_check_recorder();
}

bool st_trouble_has_descriptors(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= FEWEST_DESCRIPTORS;
}
