#include "replay/isolate/change.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include "replay/isolate/path.h"

int make_note(const char *path)
{
    int fd = libc.openat(AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : close(fd);
}

static int copy_bytes(int to, int from)
{
    if (ioctl(to, FICLONE, from) == 0)
        return 0;
    ssize_t sent = 1;
    while (sent > 0)
        sent = sendfile(to, from, NULL, 1 << 30);
    return (int)sent;
}

static int stage_file(const char *staged, const char *lower, bool contents)
{
    if (!contents)
        return make_note(staged);
    int from = libc.openat(AT_FDCWD, lower, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return -1;
    int to = libc.openat(AT_FDCWD, staged, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = to < 0 ? -1 : copy_bytes(to, from);
    if (to >= 0)
        close_keeping_errno(to);
    close_keeping_errno(from);
    return result;
}

static int stage_directory(const char *staged, const char *lower)
{
    char note[PATH_MAX];
    if (libc.mkdirat(AT_FDCWD, staged, 0700) != 0)
        return -1;
    if (path_join(note, staged, NOTES) != 0 || libc.mkdirat(AT_FDCWD, note, 0700) != 0)
        return -1;
    if (path_join(note, staged, NOTE_DELETED) != 0 || libc.mkdirat(AT_FDCWD, note, 0700) != 0)
        return -1;
    return path_join(note, staged, NOTE_LOWER) == 0 ? libc.symlinkat(lower, AT_FDCWD, note) : -1;
}

static int stage(const char *staged, const char *lower, const struct stat *status, bool contents)
{
    char target[PATH_MAX];
    if (S_ISREG(status->st_mode))
        return stage_file(staged, lower, contents);
    if (S_ISDIR(status->st_mode))
        return stage_directory(staged, lower);
    if (S_ISLNK(status->st_mode))
        return path_read_link(target, lower) == 0 ? libc.symlinkat(target, AT_FDCWD, staged) : -1;
    return libc.mknodat(AT_FDCWD, staged, status->st_mode, status->st_rdev);
}

static void copy_user_xattrs(const char *staged, const char *lower)
{
    char names[1024];
    char value[4096];
    ssize_t size = libc.llistxattr(lower, names, sizeof names);
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1) {
        if (!starts_with(names + at, "user."))
            continue;
        ssize_t length = libc.lgetxattr(lower, names + at, value, sizeof value);
        if (length >= 0)
            libc.lsetxattr(staged, names + at, value, (size_t)length, 0);
    }
}

/* As far as the process is allowed to. A directory stays writable, since its entries are copied into it. */
static void copy_attributes(const char *staged, const char *lower, const struct stat *status)
{
    const struct timespec times[2] = {status->st_atim, status->st_mtim};
    mode_t mode = (status->st_mode & ALLPERMS) | (S_ISDIR(status->st_mode) ? S_IRWXU : 0);
    copy_user_xattrs(staged, lower);
    libc.fchownat(AT_FDCWD, staged, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW);
    if (!S_ISLNK(status->st_mode))
        libc.fchmodat(AT_FDCWD, staged, mode, 0);
    libc.utimensat(AT_FDCWD, staged, times, AT_SYMLINK_NOFOLLOW);
}

/* The copy is built aside and renamed into place, so that readers never see half of it. */
static int copy_entry(struct node *node, bool contents)
{
    char staged[PATH_MAX];
    struct stat status;
    if (!node->upper[0])
        return fail(ENAMETOOLONG);
    if (staging_path(staged) != 0 || libc.fstatat(AT_FDCWD, node->lower, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return -1;
    if (stage(staged, node->lower, &status, contents) != 0) {
        int error = errno;
        libc.unlinkat(AT_FDCWD, staged, 0);
        return fail(error);
    }
    copy_attributes(staged, node->lower, &status);
    if (libc.renameat2(AT_FDCWD, staged, AT_FDCWD, node->upper, 0) != 0)
        return -1;
    node->layer = S_ISDIR(status.st_mode) ? LAYER_MERGED : LAYER_UPPER;
    return 0;
}

/* Gives every directory above `path` an upper entry, from the root down. */
static int copy_ancestors(const char *path)
{
    struct node ancestor;
    char prefix[PATH_MAX];
    const char *inside = path_below(path, isolation.scratch); /* its parents need none */
    const char *end = inside ? inside : path;
    while (*end && (end = strchr(end + 1, '/'))) {
        memcpy(prefix, path, (size_t)(end - path));
        prefix[end - path] = '\0';
        if (view_find(&ancestor, AT_FDCWD, prefix, LOOKUP_ENTRY) != 0)
            return -1;
        /* /dev passes through, but is on the way to /dev/shm. */
        bool missing = ancestor.layer == LAYER_LOWER ||
                       (ancestor.layer == LAYER_KERNEL && !path_on_disk(ancestor.upper));
        if (missing && copy_entry(&ancestor, false) != 0)
            return -1;
    }
    return 0;
}

int copy_up(struct node *node, bool contents)
{
    if (node->layer != LAYER_LOWER)
        return 0;
    return copy_ancestors(node->path) == 0 ? copy_entry(node, contents) : -1;
}

static int check_writable(const struct node *node)
{
    return libc.faccessat(AT_FDCWD, node_attributes(node), W_OK, AT_EACCESS);
}

int prepare_parent(struct node *parent, const struct node *child)
{
    if (!child->upper[0])
        return fail(ENAMETOOLONG);
    if (view_parent(parent, child) != 0 || check_writable(parent) != 0)
        return -1;
    return copy_up(parent, false);
}

static int prepare_absent(const struct node *node)
{
    struct node parent;
    return prepare_parent(&parent, node);
}

enum purpose {
    FOR_WRITING,
    FOR_CREATING,
    FOR_ATTRIBUTES,
};

static bool writes(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
}

static int make_room_to_write(struct node *node, int flags)
{
    if (node->layer == LAYER_ABSENT)
        return flags & O_CREAT ? prepare_absent(node) : fail(ENOENT);
    if (check_writable(node) != 0)
        return -1;
    return copy_up(node, !(flags & O_TRUNC));
}

static int make_room_for_attributes(struct node *node)
{
    char note[PATH_MAX];
    if (node->layer == LAYER_ABSENT)
        return fail(ENOENT);
    if (copy_up(node, true) != 0)
        return -1;
    if (node->layer != LAYER_MERGED)
        return 0;
    return path_join(note, node->upper, NOTE_CHANGED) == 0 ? make_note(note) : -1;
}

/* Another process may have got there first, so the node is looked up again under the lock. */
static const char *make_room(struct node *node, enum purpose purpose, int flags)
{
    struct overlay_lock lock;
    char path[PATH_MAX];
    int saved = errno;
    path_copy(path, node->path);
    if (overlay_lock(&lock) != 0)
        return NULL;
    int result = view_lookup(node, AT_FDCWD, path, LOOKUP_ENTRY);
    if (result == 0 && purpose == FOR_WRITING)
        result = make_room_to_write(node, flags);
    else if (result == 0 && purpose == FOR_CREATING)
        result = node->mode ? fail(EEXIST) : prepare_absent(node);
    else if (result == 0)
        result = make_room_for_attributes(node);
    overlay_unlock(&lock);
    if (result != 0)
        return NULL;
    errno = saved;
    return node->upper;
}

static const char *refuse(int error)
{
    errno = error;
    return NULL;
}

static const char *prepare_existing(struct node *node, int flags)
{
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return refuse(EEXIST);
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return S_ISDIR(node->mode) ? make_room(node, FOR_WRITING, 0) : refuse(ENOTDIR);
    if (node->layer == LAYER_UPPER || !writes(flags) || S_ISCHR(node->mode) || S_ISBLK(node->mode))
        return node_source(node);
    if (S_ISREG(node->mode))
        return flags & O_DIRECTORY ? refuse(ENOTDIR) : make_room(node, FOR_WRITING, flags);
    if (S_ISDIR(node->mode))
        return refuse(EISDIR);
    /* A real FIFO leads to some other program. */
    return refuse(S_ISLNK(node->mode) ? ELOOP : EACCES);
}

const char *prepare_open(struct node *node, int dirfd, const char *path, int flags)
{
    if (flags & O_PATH)
        flags &= O_NOFOLLOW;
    bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    if (view_lookup(node, dirfd, path, exclusive || (flags & O_NOFOLLOW) ? LOOKUP_NOFOLLOW : LOOKUP_OPEN) !=
        0)
        return NULL;
    if (node->layer == LAYER_KERNEL)
        return node->lower;
    if (node->mode)
        return prepare_existing(node, flags);
    if (!(flags & O_CREAT))
        return refuse(ENOENT);
    return node->trailing_slash ? refuse(EISDIR) : make_room(node, FOR_WRITING, flags);
}

const char *prepare_create(struct node *node, int dirfd, const char *path)
{
    if (view_lookup(node, dirfd, path, LOOKUP_ENTRY) != 0)
        return NULL;
    if (node->layer == LAYER_KERNEL)
        return node->lower;
    return node->mode ? refuse(EEXIST) : make_room(node, FOR_CREATING, 0);
}

const char *prepare_change(struct node *node, int dirfd, const char *path, enum lookup how)
{
    if (view_find(node, dirfd, path, how) != 0)
        return NULL;
    if (node->layer == LAYER_KERNEL || node->layer == LAYER_UPPER)
        return node_source(node);
    return make_room(node, FOR_ATTRIBUTES, 0);
}
