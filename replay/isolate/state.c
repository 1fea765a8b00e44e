#include "replay/isolate/state.h"

#include <nss.h>
#include <pthread.h>
#include <sys/file.h>

#include "replay/isolate/landlock.h"
#include "replay/isolate/path.h"
#include "replay/isolate/view.h"

struct libc_functions libc;
struct isolation isolation;

static pthread_once_t started = PTHREAD_ONCE_INIT;
static bool requested;
static bool is_tool;
static bool ready;

static int make_directory(const char *name)
{
    char path[PATH_MAX];
    if (path_join(path, isolation.scratch, name) != 0)
        return -1;
    return libc.mkdirat(AT_FDCWD, path, 0700) == 0 || errno == EEXIST ? 0 : -1;
}

static int map_counters(void)
{
    char path[PATH_MAX];
    if (scratch_path(path, "overlay", "counters") != 0)
        return -1;
    int fd = libc.openat(AT_FDCWD, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return -1;
    void *memory = MAP_FAILED;
    if (ftruncate(fd, sizeof(struct counters)) == 0)
        memory = mmap(NULL, sizeof(struct counters), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (memory == MAP_FAILED)
        return -1;
    isolation.counters = memory;
    return 0;
}

static bool prepare_scratch(const char *scratch)
{
    static const char *const directories[] = {
        "overlay",       "overlay/root",    "overlay/root/" NOTES, "overlay/root/" NOTE_DELETED,
        "overlay/moves", "overlay/staging", "overlay/sockets",     "overlay/reported",
        "shared-memory",
    };
    size_t length = strlen(scratch);
    while (length > 0 && scratch[length - 1] == '/')
        length--;
    if (scratch[0] != '/' || length == 0 || length >= PATH_MAX / 2)
        return false;
    memcpy(isolation.scratch, scratch, length);
    if (scratch_path(isolation.upper_root, "overlay", "root") != 0)
        return false;
    for (size_t i = 0; i < sizeof directories / sizeof *directories; i++)
        if (make_directory(directories[i]) != 0)
            return false;
    return map_counters() == 0;
}

static void start(void)
{
    static struct counters unshared;
    int saved = errno;
#define FIND(name) *(void **)&libc.name = dlsym(RTLD_NEXT, #name);
    LIBC_FUNCTIONS(FIND)
#undef FIND
    const char *scratch = getenv("STEPTRACE_SCRATCH");
    requested = scratch && *scratch;
    const char *tool = getenv("STEPTRACE_TOOL");
    is_tool = tool && strtol(tool, NULL, 10) == getpid();
    if (requested) {
        const char *network = getenv("STEPTRACE_ALLOW_NETWORK");
        isolation.allow_network = network && strcmp(network, "1") == 0;
        Dl_info self;
        isolation.library = dladdr(&isolation, &self) ? self.dli_fname : "";
        /* Without a usable scratch directory writes must fail, not reach the real files. Nothing can be
         * created below /dev/null. */
        isolation.counters = &unshared;
        ready = prepare_scratch(scratch);
        if (!ready) {
            path_copy(isolation.scratch, "/dev/null/scratch");
            path_copy(isolation.upper_root, "/dev/null/scratch/root");
        }
    }
    errno = saved;
}

bool in_replay(void)
{
    pthread_once(&started, start);
    return requested;
}

bool isolating(void)
{
    return in_replay() && !is_tool;
}

__attribute__((constructor)) static void restrict_process(void)
{
    if (!isolating())
        return;
    int saved = errno;
    landlock_restrict_writes();
    /* The resolver's sockets are internal to libc, so the way to keep it quiet is not to consult it. */
    if (!isolation.allow_network)
        __nss_configure_lookup("hosts", "files");
    errno = saved;
}

EXPORT int steptrace_isolated(void)
{
    return isolating() && ready;
}

int scratch_path(char *out, const char *directory, const char *name)
{
    return path_join(out, isolation.scratch, directory) == 0 ? path_append(out, name) : -1;
}

int staging_path(char *out)
{
    char name[NUMBER_SIZE];
    return scratch_path(out, "overlay/staging", format_number(name, isolation.counters->staged++));
}

int overlay_lock(struct overlay_lock *lock)
{
    char path[PATH_MAX];
    if (scratch_path(path, "overlay", "counters") != 0)
        return -1;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &lock->signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lock->cancel_state);
    /* A descriptor of its own makes flock exclude other threads as well. */
    lock->fd = libc.openat(AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (lock->fd >= 0 && TEMP_FAILURE_RETRY(flock(lock->fd, LOCK_EX)) == 0)
        return 0;
    overlay_unlock(lock);
    return -1;
}

void overlay_unlock(struct overlay_lock *lock)
{
    int saved = errno;
    if (lock->fd >= 0) {
        /* Closing is not enough: a child forked meanwhile by another thread shares the descriptor. */
        flock(lock->fd, LOCK_UN);
        close(lock->fd);
    }
    pthread_setcancelstate(lock->cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &lock->signals, NULL);
    errno = saved;
}

void close_keeping_errno(int fd)
{
    int saved = errno;
    close(fd);
    errno = saved;
}
