/* Functions that ask about a path and change nothing. */

#include "replay/isolate/moves.h"
#include "replay/isolate/path.h"
#include "replay/isolate/view.h"

/* A merged directory keeps its real identity and takes its times from the upper layer. Its link count is 1,
 * which tells tree walkers that the number of subdirectories is unknown. */
static int stat_merged(const struct node *node, struct stat *status)
{
    struct stat upper;
    if (libc.fstatat(AT_FDCWD, node->lower, status, 0) != 0)
        return -1;
    if (libc.fstatat(AT_FDCWD, node->upper, &upper, 0) != 0)
        return 0;
    status->st_nlink = 1;
    status->st_atim = upper.st_atim;
    status->st_mtim = upper.st_mtim;
    status->st_ctim = upper.st_ctim;
    if (node_attributes(node) == node->upper) {
        status->st_mode = upper.st_mode;
        status->st_uid = upper.st_uid;
        status->st_gid = upper.st_gid;
    }
    return 0;
}

EXPORT int fstatat(int dirfd, const char *path, struct stat *status, int flags)
{
    struct node node;
    if (!isolating() || names_descriptor(path, flags))
        return libc.fstatat(dirfd, path, status, flags);
    if (view_find(&node, dirfd, path, lookup_for(flags)) != 0)
        return -1;
    if (node.layer == LAYER_MERGED)
        return stat_merged(&node, status);
    return libc.fstatat(AT_FDCWD, node_source(&node), status, flags);
}
ALIAS(fstatat64, fstatat);

EXPORT int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}
ALIAS(stat64, stat);

EXPORT int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat64, lstat);

/* Binaries built against glibc before 2.33, as most wheels are, call these. */
EXPORT int __fxstatat(int version, int dirfd, const char *path, struct stat *status, int flags)
{
    (void)version;
    return fstatat(dirfd, path, status, flags);
}
ALIAS(__fxstatat64, __fxstatat);

EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    return __fxstatat(version, AT_FDCWD, path, status, 0);
}
ALIAS(__xstat64, __xstat);

EXPORT int __lxstat(int version, const char *path, struct stat *status)
{
    return __fxstatat(version, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(__lxstat64, __lxstat);

static struct statx_timestamp timestamp(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

EXPORT int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *status)
{
    struct node node;
    struct stat merged;
    if (!isolating() || names_descriptor(path, flags))
        return libc.statx(dirfd, path, flags, mask, status);
    if (view_find(&node, dirfd, path, lookup_for(flags)) != 0 ||
        libc.statx(AT_FDCWD, node_source(&node), flags, mask, status) != 0)
        return -1;
    if (node.layer == LAYER_MERGED && stat_merged(&node, &merged) == 0) {
        status->stx_nlink = (uint32_t)merged.st_nlink;
        status->stx_mode = (uint16_t)merged.st_mode;
        status->stx_uid = merged.st_uid;
        status->stx_gid = merged.st_gid;
        status->stx_atime = timestamp(merged.st_atim);
        status->stx_mtime = timestamp(merged.st_mtim);
        status->stx_ctime = timestamp(merged.st_ctim);
    }
    return 0;
}

EXPORT int faccessat(int dirfd, const char *path, int mode, int flags)
{
    struct node node;
    if (!isolating() || names_descriptor(path, flags))
        return libc.faccessat(dirfd, path, mode, flags);
    if (view_find(&node, dirfd, path, lookup_for(flags)) != 0)
        return -1;
    return libc.faccessat(AT_FDCWD, node_attributes(&node), mode, flags);
}

EXPORT int access(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, 0);
}

EXPORT int euidaccess(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}
ALIAS(eaccess, euidaccess);

EXPORT ssize_t readlinkat(int dirfd, const char *path, char *buffer, size_t size)
{
    struct node node;
    char target[PATH_MAX];
    if (!isolating() || names_descriptor(path, AT_EMPTY_PATH) || size == 0)
        return libc.readlinkat(dirfd, path, buffer, size);
    if (view_find(&node, dirfd, path, LOOKUP_NOFOLLOW) != 0 ||
        path_read_link(target, node_source(&node)) != 0)
        return -1;
    if (path_below(node.path, "/proc") && target[0] == '/' && moves_apply(target) < 0)
        return -1;
    size_t length = strnlen(target, size);
    memcpy(buffer, target, length);
    return (ssize_t)length;
}

EXPORT ssize_t readlink(const char *path, char *buffer, size_t size)
{
    return readlinkat(AT_FDCWD, path, buffer, size);
}

EXPORT ssize_t __readlinkat_chk(int dirfd, const char *path, char *buffer, size_t size, size_t capacity)
{
    return readlinkat(dirfd, path, buffer, size < capacity ? size : capacity);
}

EXPORT ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t capacity)
{
    return __readlinkat_chk(AT_FDCWD, path, buffer, size, capacity);
}

EXPORT char *realpath(const char *path, char *resolved)
{
    struct node node;
    if (!isolating() || !path)
        return libc.realpath(path, resolved);
    if (view_find(&node, AT_FDCWD, path, LOOKUP_FOLLOW) != 0)
        return NULL;
    if (!resolved)
        return strdup(node.path);
    path_copy(resolved, node.path);
    return resolved;
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t capacity)
{
    if (capacity >= PATH_MAX)
        return realpath(path, resolved);
    errno = ERANGE;
    return NULL;
}

EXPORT char *canonicalize_file_name(const char *path)
{
    return realpath(path, NULL);
}

/* The path on disk that answers for `path`, or NULL. */
static const char *answering(struct node *node, const char *path, enum lookup how)
{
    if (!isolating())
        return path;
    return view_find(node, AT_FDCWD, path, how) == 0 ? node_attributes(node) : NULL;
}

EXPORT int statfs(const char *path, struct statfs *status)
{
    struct node node;
    path = answering(&node, path, LOOKUP_FOLLOW);
    return path ? libc.statfs(path, status) : -1;
}
ALIAS(statfs64, statfs);

EXPORT int statvfs(const char *path, struct statvfs *status)
{
    struct node node;
    path = answering(&node, path, LOOKUP_FOLLOW);
    return path ? libc.statvfs(path, status) : -1;
}
ALIAS(statvfs64, statvfs);

EXPORT long pathconf(const char *path, int name)
{
    struct node node;
    path = answering(&node, path, LOOKUP_FOLLOW);
    return path ? libc.pathconf(path, name) : -1;
}

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
    struct node node;
    path = answering(&node, path, LOOKUP_FOLLOW);
    return path ? libc.getxattr(path, name, value, size) : -1;
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
    struct node node;
    path = answering(&node, path, LOOKUP_NOFOLLOW);
    return path ? libc.lgetxattr(path, name, value, size) : -1;
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t size)
{
    struct node node;
    path = answering(&node, path, LOOKUP_FOLLOW);
    return path ? libc.listxattr(path, names, size) : -1;
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size)
{
    struct node node;
    path = answering(&node, path, LOOKUP_NOFOLLOW);
    return path ? libc.llistxattr(path, names, size) : -1;
}
