/* Marks of what a rank's recording lacks. Each is an empty file in the rank's directory, since that can still
 * be made on a full disk, and by a process that has no descriptor to spare. */
#ifndef ST_GAP_H
#define ST_GAP_H

#include "base/files.h"

typedef enum {
    ST_GAP_RECORDS, /* they end, and not even the reason could be written. The others are of snapshots. */
    ST_GAP_DISK,
    ST_GAP_MEMORY,
    ST_GAP_RECORDER_GONE,
    ST_GAP_RECORDER_STOPPED,
    ST_GAP_KINDS
} st_gap;

/* The format of such a file's name, which takes the step. */
const char *st_gap_format(st_gap gap);

/* A clause that says why. */
const char *st_gap_reason(st_gap gap);

/* The rank's directory is `path`, from `directory` on as for openat. */
void st_gap_mark(int directory, const char *path, st_gap gap, int64_t step);

#endif
