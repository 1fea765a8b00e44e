/* Functions that add, remove and rename directory entries. */

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"
#include "replay/isolate/tree.h"

/* The path to create, relative to `dirfd` if it is relative at all, or NULL. */
static const char *creating(struct node *node, int dirfd, const char *path)
{
    return isolating() ? prepare_create(node, dirfd, path) : path;
}

EXPORT int mkdirat(int dirfd, const char *path, mode_t mode)
{
    struct node node;
    path = creating(&node, dirfd, path);
    return path ? libc.mkdirat(dirfd, path, mode) : -1;
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return mkdirat(AT_FDCWD, path, mode);
}

EXPORT int mknodat(int dirfd, const char *path, mode_t mode, dev_t device)
{
    struct node node;
    path = creating(&node, dirfd, path);
    return path ? libc.mknodat(dirfd, path, mode, device) : -1;
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device)
{
    return mknodat(AT_FDCWD, path, mode, device);
}

EXPORT int __xmknodat(int version, int dirfd, const char *path, mode_t mode, const dev_t *device)
{
    (void)version;
    return mknodat(dirfd, path, mode, *device);
}

EXPORT int __xmknod(int version, const char *path, mode_t mode, const dev_t *device)
{
    return __xmknodat(version, AT_FDCWD, path, mode, device);
}

EXPORT int mkfifoat(int dirfd, const char *path, mode_t mode)
{
    return mknodat(dirfd, path, mode | S_IFIFO, 0);
}

EXPORT int mkfifo(const char *path, mode_t mode)
{
    return mkfifoat(AT_FDCWD, path, mode);
}

EXPORT int symlinkat(const char *target, int dirfd, const char *path)
{
    struct node node;
    path = creating(&node, dirfd, path);
    return path ? libc.symlinkat(target, dirfd, path) : -1;
}

EXPORT int symlink(const char *target, const char *path)
{
    return symlinkat(target, AT_FDCWD, path);
}

/* A link to the real file would let writes through, so the source is copied up first. */
EXPORT int linkat(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags)
{
    struct node source;
    struct node link;
    char own[FD_PATH_SIZE];
    if (!isolating())
        return libc.linkat(from_dirfd, from, to_dirfd, to, flags);
    if (names_descriptor(from, flags)) {
        from = fd_path(own, from_dirfd);
        flags = AT_SYMLINK_FOLLOW;
    }
    to = prepare_create(&link, to_dirfd, to);
    if (!to)
        return -1;
    from = prepare_change(&source, from_dirfd, from,
                          flags & AT_SYMLINK_FOLLOW ? LOOKUP_FOLLOW : LOOKUP_NOFOLLOW);
    return from ? libc.linkat(AT_FDCWD, from, AT_FDCWD, to, flags) : -1;
}

EXPORT int link(const char *from, const char *to)
{
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

EXPORT int unlinkat(int dirfd, const char *path, int flags)
{
    return isolating() ? tree_remove(dirfd, path, flags) : libc.unlinkat(dirfd, path, flags);
}

EXPORT int unlink(const char *path)
{
    return unlinkat(AT_FDCWD, path, 0);
}

EXPORT int rmdir(const char *path)
{
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

EXPORT int remove(const char *path)
{
    if (unlink(path) == 0)
        return 0;
    return errno == EISDIR ? rmdir(path) : -1;
}

EXPORT int renameat2(int from_dirfd, const char *from, int to_dirfd, const char *to, unsigned flags)
{
    if (!isolating())
        return libc.renameat2(from_dirfd, from, to_dirfd, to, flags);
    return tree_rename(from_dirfd, from, to_dirfd, to, flags);
}

EXPORT int renameat(int from_dirfd, const char *from, int to_dirfd, const char *to)
{
    return renameat2(from_dirfd, from, to_dirfd, to, 0);
}

EXPORT int rename(const char *from, const char *to)
{
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}
