/* Functions that change modes, owners, times and extended attributes. Landlock covers none of them. */
#include <sys/time.h>
#include <utime.h>

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"

/* The path to change, relative to `dirfd` if it is relative at all, or NULL. */
static const char *changing(struct node *node, int dirfd, const char *path, int flags)
{
    char own[FD_PATH_SIZE];
    if (!isolating())
        return path;
    if (!names_descriptor(path, flags))
        return prepare_change(node, dirfd, path, lookup_for(flags));
    return prepare_change(node, AT_FDCWD, dirfd == AT_FDCWD ? "." : fd_path(own, dirfd), LOOKUP_FOLLOW);
}

/* Whether `fd` may be open on a real file. Even a read-only descriptor can change that file's attributes,
 * so the change is made by path instead. */
static bool guards(int fd)
{
    char link[FD_PATH_SIZE];
    char path[PATH_MAX];
    struct stat status;
    if (!isolating() || fstat(fd, &status) != 0 || status.st_nlink == 0)
        return false;
    if (path_read_link(path, fd_path(link, fd)) != 0)
        return true;
    return path[0] == '/' && !path_below(path, isolation.scratch) && !is_kernel_path(path);
}

/* A real file that the job has deleted is still open, and a change to it succeeds without any effect. */
static int unless_deleted(int result)
{
    return result != 0 && errno == ENOENT ? 0 : result;
}

EXPORT int fchmodat(int dirfd, const char *path, mode_t mode, int flags)
{
    struct node node;
    path = changing(&node, dirfd, path, flags);
    return path ? libc.fchmodat(dirfd, path, mode, flags) : -1;
}

EXPORT int chmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, 0);
}

EXPORT int lchmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchmod(int fd, mode_t mode)
{
    char own[FD_PATH_SIZE];
    return guards(fd) ? unless_deleted(chmod(fd_path(own, fd), mode)) : libc.fchmod(fd, mode);
}

EXPORT int fchownat(int dirfd, const char *path, uid_t user, gid_t group, int flags)
{
    struct node node;
    path = changing(&node, dirfd, path, flags);
    return path ? libc.fchownat(dirfd, path, user, group, flags) : -1;
}

EXPORT int chown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, 0);
}

EXPORT int lchown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchown(int fd, uid_t user, gid_t group)
{
    char own[FD_PATH_SIZE];
    return guards(fd) ? unless_deleted(chown(fd_path(own, fd), user, group)) : libc.fchown(fd, user, group);
}

EXPORT int utimensat(int dirfd, const char *path, const struct timespec times[2], int flags)
{
    struct node node;
    path = changing(&node, dirfd, path, flags);
    return path ? libc.utimensat(dirfd, path, times, flags) : -1;
}

EXPORT int futimens(int fd, const struct timespec times[2])
{
    char own[FD_PATH_SIZE];
    if (!guards(fd))
        return libc.futimens(fd, times);
    return unless_deleted(utimensat(AT_FDCWD, fd_path(own, fd), times, 0));
}

static const struct timespec *in_nanoseconds(struct timespec out[2], const struct timeval times[2])
{
    if (!times)
        return NULL;
    TIMEVAL_TO_TIMESPEC(&times[0], &out[0]);
    TIMEVAL_TO_TIMESPEC(&times[1], &out[1]);
    return out;
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
    struct timespec exact[2];
    return futimens(fd, in_nanoseconds(exact, times));
}

EXPORT int futimesat(int dirfd, const char *path, const struct timeval times[2])
{
    struct timespec exact[2];
    return path ? utimensat(dirfd, path, in_nanoseconds(exact, times), 0) : futimes(dirfd, times);
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
    struct timespec exact[2];
    return utimensat(AT_FDCWD, path, in_nanoseconds(exact, times), 0);
}

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
    struct timespec exact[2];
    return utimensat(AT_FDCWD, path, in_nanoseconds(exact, times), AT_SYMLINK_NOFOLLOW);
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
    if (!times)
        return utimensat(AT_FDCWD, path, NULL, 0);
    const struct timespec exact[2] = {{.tv_sec = times->actime}, {.tv_sec = times->modtime}};
    return utimensat(AT_FDCWD, path, exact, 0);
}

EXPORT int setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    struct node node;
    path = changing(&node, AT_FDCWD, path, 0);
    return path ? libc.setxattr(path, name, value, size, flags) : -1;
}

EXPORT int lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    struct node node;
    path = changing(&node, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
    return path ? libc.lsetxattr(path, name, value, size, flags) : -1;
}

EXPORT int fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
    char own[FD_PATH_SIZE];
    if (!guards(fd))
        return libc.fsetxattr(fd, name, value, size, flags);
    return unless_deleted(setxattr(fd_path(own, fd), name, value, size, flags));
}

EXPORT int removexattr(const char *path, const char *name)
{
    struct node node;
    path = changing(&node, AT_FDCWD, path, 0);
    return path ? libc.removexattr(path, name) : -1;
}

EXPORT int lremovexattr(const char *path, const char *name)
{
    struct node node;
    path = changing(&node, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
    return path ? libc.lremovexattr(path, name) : -1;
}

EXPORT int fremovexattr(int fd, const char *name)
{
    char own[FD_PATH_SIZE];
    return guards(fd) ? unless_deleted(removexattr(fd_path(own, fd), name)) : libc.fremovexattr(fd, name);
}
