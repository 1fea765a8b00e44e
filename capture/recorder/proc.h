/* Reading /proc. */
#ifndef ST_PROC_H
#define ST_PROC_H

#include "base/text.h"

#include <sys/types.h>

st_short st_proc_file(pid_t process, const char *name);
st_short st_proc_thread_file(pid_t process, pid_t thread, const char *name);

/* As much of the file as fits, ended by NUL. False with errno set. */
bool st_proc_read(const char *path, char *text, size_t size);

/* The number after `key`, or 0. */
uint64_t st_proc_figure(const char *path, const char *key);

#endif
