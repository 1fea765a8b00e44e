/* A job that is killed cannot remove what it made in /dev/shm. */
#ifndef ST_SEGMENTS_H
#define ST_SEGMENTS_H

#include "base/map.h"

#include <sys/types.h>

/* Sets of inodes. A zeroed one is empty. */
typedef struct {
    st_map older, mapped;
} st_segments;

/* Before the job starts. */
void st_segments_begin(st_segments *segments);

/* For each of its processes, before they are killed. */
void st_segments_note(st_segments *segments, pid_t process);

/* After that: removes those that they had mapped, unless they are older than the job or another process has
 * them mapped too. */
void st_segments_end(st_segments *segments);

#endif
