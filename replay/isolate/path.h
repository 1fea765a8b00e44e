/* Path arithmetic. Every `out` is a buffer of PATH_MAX bytes; what does not fit fails with ENAMETOOLONG. */
#ifndef STEPTRACE_REPLAY_ISOLATE_PATH_H
#define STEPTRACE_REPLAY_ISOLATE_PATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    NUMBER_SIZE = 21,
    FD_PATH_SIZE = 48
};

/* `path` may lie inside `out`. */
int path_copy(char *out, const char *path);

/* Adds `name` to `out`, with one slash between them. An empty name adds nothing. */
int path_append(char *out, const char *name);
int path_join(char *out, const char *directory, const char *name);

/* Cuts the last component off an absolute path. */
void path_pop(char *path);
const char *path_name(const char *path);

/* What follows `directory` in `path` ("" or "/..."), or NULL when `path` is not at or below it. */
const char *path_below(const char *path, const char *directory);

/* Reads a symbolic link as it is on disk, and terminates the result. */
int path_read_link(char *out, const char *path);
bool path_on_disk(const char *path);

const char *fd_path(char out[FD_PATH_SIZE], int fd);
const char *format_number(char out[NUMBER_SIZE], uint64_t number);
bool starts_with(const char *text, const char *prefix);
uint64_t hash_bytes(const void *bytes, size_t size);

#endif
