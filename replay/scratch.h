/* The private directory that takes all of a replay's writes. */
#ifndef ST_SCRATCH_H
#define ST_SCRATCH_H

#include "base/array.h"
#include "base/files.h"

bool st_scratch_make(st_path scratch, st_error *error);
void st_scratch_remove(const char *scratch);

/* One of the files through which the command and a rank talk, such as its "plan" or its "log". */
void st_scratch_file(st_path path, const char *scratch, const char *what, int64_t rank);

/* How much of a file st_read_tail reads. */
enum {
    ST_TAIL_BYTES = 8192
};

/* Adds the last `count` lines of a file that are not blank. */
void st_read_tail(const char *path, size_t count, st_strings *lines);

#endif
