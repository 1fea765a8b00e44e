/* Follows a trace while its job runs, and compares each finished step of each rank with a reference's. */
#ifndef ST_FOLLOWER_H
#define ST_FOLLOWER_H

#include "store/cursor.h"

typedef struct {
    st_cursor reference;
    int64_t steps;
} st_followed_rank;

typedef struct {
    const char *path;
    st_trace *reference; /* or NULL */

    int64_t steps;  /* that all ranks have finished */
    int64_t parted; /* the first step that was seen to differ, or INT64_MAX */
    bool is_hung;
    int64_t attempt;
    ST_ARRAY(st_followed_rank) ranks;
} st_follower;

/* Reads what is new. What cannot be read just now is left for the next time. */
void st_follower_update(st_follower *follower);
void st_follower_free(st_follower *follower);

#endif
