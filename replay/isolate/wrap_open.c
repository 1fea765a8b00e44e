/* Functions that open or create files. */
#include <stdarg.h>
#include <sys/random.h>

#include "replay/isolate/change.h"
#include "replay/isolate/direct_calls.h"
#include "replay/isolate/path.h"

static int open_in_view(int dirfd, const char *path, int flags, mode_t mode)
{
    struct node node;
    if (!isolating())
        return libc.openat(dirfd, path, flags, mode);
    const char *target = prepare_open(&node, dirfd, path, flags);
    return target ? libc.openat(AT_FDCWD, target, flags, mode) : -1;
}

static mode_t mode_argument(int flags, va_list arguments)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_in_view(AT_FDCWD, path, flags, mode_argument(flags, arguments));
    va_end(arguments);
    if (fd >= 0 && (flags & O_EXCL) && isolating())
        direct_calls_notice(path, __builtin_return_address(0));
    return fd;
}
ALIAS(open64, open);
ALIAS(__open, open);
ALIAS(__open64, open);

EXPORT int openat(int dirfd, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_in_view(dirfd, path, flags, mode_argument(flags, arguments));
    va_end(arguments);
    return fd;
}
ALIAS(openat64, openat);

EXPORT int __open_2(const char *path, int flags)
{
    return open_in_view(AT_FDCWD, path, flags, 0);
}
ALIAS(__open64_2, __open_2);

EXPORT int __openat_2(int dirfd, const char *path, int flags)
{
    return open_in_view(dirfd, path, flags, 0);
}
ALIAS(__openat64_2, __openat_2);

EXPORT int creat(const char *path, mode_t mode)
{
    return open_in_view(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
ALIAS(creat64, creat);

EXPORT int truncate(const char *path, off_t length)
{
    struct node node;
    if (isolating())
        path = prepare_open(&node, AT_FDCWD, path, O_WRONLY | (length == 0 ? O_TRUNC : 0));
    return path ? libc.truncate(path, length) : -1;
}
ALIAS(truncate64, truncate);

static int stream_flags(const char *mode)
{
    size_t length = strcspn(mode, ",");
    int flags = memchr(mode, '+', length) ? O_RDWR : O_RDONLY;
    if (mode[0] == 'w' || mode[0] == 'a')
        flags = O_RDWR | O_CREAT | (mode[0] == 'w' ? O_TRUNC : 0);
    return flags | (memchr(mode, 'x', length) ? O_EXCL : 0);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    struct node node;
    if (isolating())
        path = prepare_open(&node, AT_FDCWD, path, stream_flags(mode));
    return path ? libc.fopen(path, mode) : NULL;
}
ALIAS(fopen64, fopen);

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    struct node node;
    char own[FD_PATH_SIZE];
    if (!isolating())
        return libc.freopen(path, mode, stream);
    const char *target =
        prepare_open(&node, AT_FDCWD, path ? path : fd_path(own, fileno(stream)), stream_flags(mode));
    if (target)
        return libc.freopen(!path && node.layer == LAYER_KERNEL ? NULL : target, mode, stream);
    /* A failed freopen still closes the stream. */
    int error = errno;
    FILE *closed = libc.freopen("", mode, stream);
    errno = error;
    return closed;
}
ALIAS(freopen64, freopen);

static void randomise(char *letters, size_t count)
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    static _Atomic uint64_t calls;
    uint64_t seed[3] = {calls++, (uint64_t)getpid(), 0};
    if (getrandom(&seed[2], sizeof seed[2], GRND_NONBLOCK) < 0)
        seed[2] = (uintptr_t)letters;
    uint64_t bits = hash_bytes(seed, sizeof seed);
    for (size_t i = 0; i < count; i++, bits /= sizeof alphabet - 1)
        letters[i] = alphabet[bits % (sizeof alphabet - 1)];
}

/* libc's own versions create their entries through internal calls, which cannot be interposed. */
static int make_temporary(char *template, int suffix_length, int flags, bool directory)
{
    static const char pattern[] = "XXXXXX";
    const size_t count = sizeof pattern - 1;
    size_t length = strlen(template);
    if (suffix_length < 0 || length < count + (size_t)suffix_length)
        return fail(EINVAL);
    char *letters = template + length - suffix_length - count;
    if (memcmp(letters, pattern, count) != 0)
        return fail(EINVAL);
    flags = (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL;
    for (int attempt = 0; attempt < TMP_MAX; attempt++) {
        randomise(letters, count);
        int result = directory ? mkdir(template, 0700) : open_in_view(AT_FDCWD, template, flags, 0600);
        if (result >= 0 || errno != EEXIST)
            return result;
    }
    return -1;
}

EXPORT int mkstemp(char *template)
{
    return make_temporary(template, 0, 0, false);
}
ALIAS(mkstemp64, mkstemp);

EXPORT int mkostemp(char *template, int flags)
{
    return make_temporary(template, 0, flags, false);
}
ALIAS(mkostemp64, mkostemp);

EXPORT int mkstemps(char *template, int suffix_length)
{
    return make_temporary(template, suffix_length, 0, false);
}
ALIAS(mkstemps64, mkstemps);

EXPORT int mkostemps(char *template, int suffix_length, int flags)
{
    return make_temporary(template, suffix_length, flags, false);
}
ALIAS(mkostemps64, mkostemps);

EXPORT char *mkdtemp(char *template)
{
    return make_temporary(template, 0, 0, true) == 0 ? template : NULL;
}

EXPORT FILE *tmpfile(void)
{
    char path[PATH_MAX];
    if (!isolating())
        return libc.tmpfile();
    FILE *stream = staging_path(path) == 0 ? libc.fopen(path, "w+x") : NULL;
    if (stream)
        libc.unlinkat(AT_FDCWD, path, 0);
    return stream;
}
ALIAS(tmpfile64, tmpfile);

/* Writes the segment's path in /dev/shm, and the path of the note that claims it for this replay. */
static int segment_paths(char *path, char *claim, const char *name)
{
    name += strspn(name, "/");
    if (!*name || strchr(name, '/'))
        return fail(EINVAL);
    return path_join(path, "/dev/shm", name) == 0 ? scratch_path(claim, "shared-memory", name) : -1;
}

/* A new segment is real shared memory, which a driver can pin. One that was there before is a user's file. */
EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
    struct node node;
    char path[PATH_MAX];
    char claim[PATH_MAX];
    if (!isolating())
        return libc.shm_open(name, flags, mode);
    if (segment_paths(path, claim, name) != 0 || view_lookup(&node, AT_FDCWD, path, LOOKUP_ENTRY) != 0)
        return -1;
    if ((flags & O_CREAT) && node.layer == LAYER_ABSENT && !path_on_disk(path) && make_note(claim) != 0)
        return -1;
    return open_in_view(AT_FDCWD, path, flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

EXPORT int shm_unlink(const char *name)
{
    char path[PATH_MAX];
    char claim[PATH_MAX];
    if (!isolating())
        return libc.shm_unlink(name);
    if (segment_paths(path, claim, name) != 0 || unlink(path) != 0)
        return -1;
    int saved = errno;
    libc.unlinkat(AT_FDCWD, claim, 0);
    errno = saved;
    return 0;
}
