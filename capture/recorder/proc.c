#include "capture/recorder/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

st_short st_proc_file(pid_t process, const char *name)
{
    st_short path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", process, name);
    return path;
}

st_short st_proc_thread_file(pid_t process, pid_t thread, const char *name)
{
    st_short path;
    snprintf(path.text, sizeof path.text, "/proc/%d/task/%d/%s", process, thread, name);
    return path;
}

bool st_proc_read(const char *path, char *text, size_t size)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file >= 0 ? read(file, text, size - 1) : -1;
    int cause = errno;
    text[length > 0 ? length : 0] = '\0';
    if (file >= 0)
        close(file);
    errno = cause;
    return length >= 0;
}

uint64_t st_proc_figure(const char *path, const char *key)
{
    char text[8192];
    const char *found = st_proc_read(path, text, sizeof text) ? strstr(text, key) : NULL;
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}
