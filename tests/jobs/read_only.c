/* Preloaded, it refuses changes under $READ_ONLY once the file $READ_ONLY.on exists, as a disk does that has
 * met an error. A real one cannot be remounted read-only while files are open on it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int refuses(int file, const char *name)
{
    char path[PATH_MAX];
    char place[PATH_MAX] = "";
    const char *root = getenv("READ_ONLY");
    if (!root)
        return 0;
    snprintf(path, sizeof path, "%s.on", root);
    int is_on = access(path, F_OK) == 0;
    snprintf(path, sizeof path, file == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", file);
    if (!is_on || readlink(path, place, sizeof place - 1) < 0 ||
        strncmp(*name == '/' ? name : place, root, strlen(root)) != 0)
        return 0;
    errno = EROFS;
    return 1;
}

int openat(int directory, const char *name, int flags, ...)
{
    int is_refused = flags & O_ACCMODE && refuses(directory, name);
    return is_refused ? -1 : (int)syscall(SYS_openat, directory, name, flags, 0600);
}

int open(const char *name, int flags, ...)
{
    return openat(AT_FDCWD, name, flags);
}

int mknodat(int directory, const char *name, mode_t mode, dev_t device)
{
    return refuses(directory, name) ? -1 : (int)syscall(SYS_mknodat, directory, name, mode, device);
}

ssize_t writev(int file, const struct iovec *parts, int count)
{
    return refuses(file, "") ? -1 : syscall(SYS_writev, file, parts, count);
}
