/* What every part of the isolation library shares: settings, libc's own functions and the overlay's lock.
 *
 * The library runs after fork, after vfork and in signal handlers. It therefore takes no in-process lock,
 * and allocates only inside functions that allocate in libc too. */
#ifndef STEPTRACE_REPLAY_ISOLATE_STATE_H
#define STEPTRACE_REPLAY_ISOLATE_STATE_H

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <netdb.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "the *64 functions are defined as aliases of the plain ones");

#define EXPORT __attribute__((visibility("default")))

/* GCC wants an alias to repeat the attributes that libc's headers give its target. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmissing-attributes"
#endif

/* Exports `name` as another name for `target`, whatever type libc's headers give it. */
#define ALIAS(name, target) \
    EXPORT extern __typeof__(target) alias_##name __asm__(#name) __attribute__((alias(#target)))

/* clang-format off */
#define LIBC_FUNCTIONS(X) \
    X(bind) X(chdir) X(closedir) X(connect) X(dirfd) X(dlopen) X(execve) X(execveat) X(execvpe) \
    X(faccessat) X(fchmod) X(fchmodat) X(fchown) X(fchownat) X(fdopendir) X(fopen) X(fremovexattr) \
    X(freopen) X(fsetxattr) X(fstatat) X(futimens) X(get_current_dir_name) X(getaddrinfo) X(getcwd) \
    X(gethostbyname) X(gethostbyname_r) X(getxattr) X(glob) X(lgetxattr) X(linkat) X(listen) X(listxattr) \
    X(llistxattr) X(lremovexattr) X(lsetxattr) X(mkdirat) X(mknodat) X(openat) X(pathconf) X(popen) \
    X(posix_spawn) X(posix_spawn_file_actions_addchdir_np) X(posix_spawn_file_actions_addopen) \
    X(posix_spawnp) X(readdir) X(readlinkat) X(realpath) X(removexattr) X(renameat2) X(rewinddir) \
    X(scandirat) X(seekdir) X(sendmmsg) X(sendmsg) X(sendto) X(setxattr) X(shm_open) X(shm_unlink) \
    X(statfs) X(statvfs) X(statx) X(symlinkat) X(system) X(telldir) X(tmpfile) X(truncate) X(unlinkat) \
    X(utimensat)
/* clang-format on */

/* The next definitions in the search order. Code that works on paths as they are on disk calls these; a
 * plain call reaches this library's wrapper, and so works on the job's view. */
struct libc_functions {
#define DECLARE(name) __typeof__(name) *(name);
    LIBC_FUNCTIONS(DECLARE)
#undef DECLARE
};
extern struct libc_functions libc;

/* Mapped from a file in the scratch directory by every process of the replay. */
struct counters {
    _Atomic uint64_t epoch;     /* rises after a directory is removed or renamed */
    _Atomic uint64_t deletions; /* rises before a real entry is hidden */
    _Atomic uint64_t moves;     /* length of the log in moves.h */
    _Atomic uint64_t staged;    /* makes unique names */
};

struct isolation {
    char scratch[PATH_MAX];
    char upper_root[PATH_MAX]; /* holds the job's version of "/" */
    const char *library;       /* this library's own path */
    struct counters *counters;
    bool allow_network;
};
extern struct isolation isolation;

/* Whether calls are to be redirected. Every wrapper asks this before it uses `libc` or `isolation`, because
 * other libraries' constructors run before ours. Keeps errno. */
bool isolating(void);

/* Also true in a debugger or sanitizer that starts the job. That is the user's own, and is not isolated, but
 * the job may reach the sockets that it binds. */
bool in_replay(void);

/* Writes "<scratch>/<directory>/<name>" to a buffer of PATH_MAX bytes. */
int scratch_path(char *out, const char *directory, const char *name);

/* Writes a path in the scratch directory that nothing has used before. */
int staging_path(char *out);

/* Serialises changes to the overlay among all threads and processes; readers take no lock. Signals and
 * cancellation wait while it is held. Releasing keeps errno. */
struct overlay_lock {
    int fd;
    int cancel_state;
    sigset_t signals;
};
int overlay_lock(struct overlay_lock *lock);
void overlay_unlock(struct overlay_lock *lock);

void close_keeping_errno(int fd);

static inline int fail(int error)
{
    errno = error;
    return -1;
}

#endif
