#include "replay/isolate/path.h"

#include "replay/isolate/state.h"

int path_copy(char *out, const char *path)
{
    size_t length = strlen(path);
    if (length >= PATH_MAX)
        return fail(ENAMETOOLONG);
    memmove(out, path, length + 1);
    return 0;
}

int path_append(char *out, const char *name)
{
    if (!*name)
        return 0;
    name += strspn(name, "/");
    size_t used = strlen(out);
    size_t length = strlen(name);
    if (used + length + 2 > PATH_MAX)
        return fail(ENAMETOOLONG);
    if (used == 0 || out[used - 1] != '/')
        out[used++] = '/';
    memcpy(out + used, name, length + 1);
    return 0;
}

int path_join(char *out, const char *directory, const char *name)
{
    return path_copy(out, directory) == 0 ? path_append(out, name) : -1;
}

void path_pop(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        slash[slash == path ? 1 : 0] = '\0';
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_below(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    if (strncmp(path, directory, length) != 0)
        return NULL;
    return path[length] == '\0' || path[length] == '/' ? path + length : NULL;
}

int path_read_link(char *out, const char *path)
{
    ssize_t length = libc.readlinkat(AT_FDCWD, path, out, PATH_MAX);
    if (length < 0)
        return -1;
    if (length == PATH_MAX)
        return fail(ENAMETOOLONG);
    out[length] = '\0';
    return 0;
}

bool path_on_disk(const char *path)
{
    struct stat status;
    return libc.fstatat(AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

const char *fd_path(char out[FD_PATH_SIZE], int fd)
{
    format_number(stpcpy(out, "/proc/self/fd/"), (unsigned)fd);
    return out;
}

const char *format_number(char out[NUMBER_SIZE], uint64_t number)
{
    size_t length = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        length++;
    out[length] = '\0';
    for (; length > 0; number /= 10)
        out[--length] = (char)('0' + number % 10);
    return out;
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* FNV-1a */
uint64_t hash_bytes(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}
