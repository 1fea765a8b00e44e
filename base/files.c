#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

bool st_path_set(st_path path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length >= PATH_MAX)
        errno = ENAMETOOLONG;
    return length >= 0 && length < PATH_MAX;
}

bool st_read_at(int file, void *to, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(file, (char *)to + done, size - done, (off_t)(offset + done)));
        if (count == 0)
            errno = ENODATA;
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool st_write_all(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(file, (const char *)bytes + done, size - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

char *st_source_line(const char *path, int number)
{
    static const size_t longest = 200;
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    char *text = NULL;
    for (size_t capacity = 0; file && number > 0 && getline(&text, &capacity, file) >= 0;)
        number--;
    const char *start = text && number == 0 ? text + strspn(text, " \t") : "";
    size_t length = strcspn(start, "\r\n");
    char *code = strndup(start, length < longest ? length : longest);
    free(text);
    if (file)
        fclose(file);
    return code;
}

st_mapping st_map_file(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return (st_mapping){0};
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    return bytes == MAP_FAILED ? (st_mapping){0} : (st_mapping){bytes, size};
}

void st_unmap(st_mapping mapping)
{
    if (mapping.bytes)
        munmap(mapping.bytes, mapping.size);
}

bool st_installed_path(st_path path, const char *name, st_error *error)
{
    st_path self;
    if (!realpath("/proc/self/exe", self))
        return st_fail(error, "cannot find the steptrace command's own path: %s", strerror(errno));
    if (!st_path_set(path, "%s/lib/steptrace/%s", dirname(dirname(self)), name) || access(path, R_OK) != 0)
        return st_fail(error, "%s: %s. Next: install steptrace again", path, strerror(errno));
    return true;
}

/* Gives the name that the environment's Python goes by. A wheel's prefix is a folder among the packages. */
static void find_environment(st_path root, st_path python)
{
    st_path self;
    char *prefix = realpath("/proc/self/exe", self) ? dirname(dirname(self)) : "";
    st_path_set(python, "python3");
    if (fnmatch("*/python3.*/*-packages/steptrace", prefix, 0) == 0) {
        char *library = dirname(dirname(prefix));
        st_path_set(python, "%s", strrchr(library, '/') + 1);
        prefix = dirname(dirname(library));
    }
    st_path_set(root, "%s", prefix);
}

void st_installed_environment(st_path path)
{
    st_path python;
    find_environment(path, python);
}

void st_installed_python(st_path path)
{
    st_path root;
    st_path python;
    find_environment(root, python);
    if (!st_path_set(path, "%s/bin/%s", root, python) || access(path, X_OK) != 0)
        st_path_set(path, "%s", python);
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * ST_SECOND + now.tv_nsec;
}

int64_t st_wall_time(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t st_steady_time(void)
{
    return read_clock(CLOCK_MONOTONIC);
}
