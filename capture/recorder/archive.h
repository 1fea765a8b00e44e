/* A rank's finished segments of records, and how they give way to the disk budget. */
#ifndef ST_ARCHIVE_H
#define ST_ARCHIVE_H

#include "store/rank.h"

typedef struct {
    st_segment segment;
    uint64_t size;
    int64_t end_step; /* in which the next segment starts; INT64_MAX for a rank's last */
} st_filed;

typedef ST_ARRAY(st_filed) st_archive; /* in order */

typedef struct {
    int64_t first, last;
} st_step_range;

typedef struct {
    ST_ARRAY(st_step_range) pinned;
    int64_t recent; /* a replay of the newest step starts here */
    bool may_go;    /* else only other records give way */
} st_wanted_steps;

/* Adds a segment that is on disk, or renews what is known of it. */
void st_archive_file(st_archive *archive, const st_store *store, const st_rank *rank, st_segment segment,
                     int64_t end_step);

/* The bytes that could still give way. Step 0's records and a rank's last never do. */
uint64_t st_archive_yield(const st_archive *archive);

/* The earliest step from which all up to `last` are whole. It is past `last` if that one is not. */
int64_t st_archive_whole_since(const st_archive *archive, int64_t last);

/* Reduces one old segment to its digests, or drops one. False if none can go. */
bool st_archive_shrink(st_archive *archive, st_store *store, const st_rank *rank,
                       const st_wanted_steps *wanted);

#endif
