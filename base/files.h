/* Whole reads and writes, paths and clocks. */
#ifndef ST_FILES_H
#define ST_FILES_H

#include "base/error.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

typedef char st_path[PATH_MAX];

/* All of these are false with errno set. */
bool st_path_set(st_path path, const char *format, ...) ST_PRINTF(2);
bool st_read_at(int file, void *to, size_t size, uint64_t offset);
bool st_write_all(int file, const void *bytes, size_t size);

/* The beginning of a line of a regular file, without its indentation; empty if there is none. The caller
 * frees it. NULL when memory runs out. */
char *st_source_line(const char *path, int number);

/* A file's bytes, which outlast its name. Empty if it cannot be read. */
typedef struct {
    char *bytes;
    size_t size;
} st_mapping;

st_mapping st_map_file(const char *path);
void st_unmap(st_mapping mapping);

/* Finds a file that is installed in lib/steptrace, from the running command's own place. */
bool st_installed_path(st_path path, const char *name, st_error *error);

/* The prefix of the Python packages that steptrace is among: a virtual environment, ~/.local or /usr/local.
 */
void st_installed_environment(st_path path);

/* The Python that has this steptrace installed, for execvp. Where the installation's place does not tell,
 * as after `pip install --target`, it is the one on PATH. */
void st_installed_python(st_path path);

enum {
    ST_SECOND = 1000000000
};

/* Nanoseconds since the epoch, and on a clock that never jumps. */
int64_t st_wall_time(void);
int64_t st_steady_time(void);

#endif
