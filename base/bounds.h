/* The most that a trace may hold. Writers and readers apply the same checks; docs/format.md lists them. */
#ifndef ST_BOUNDS_H
#define ST_BOUNDS_H

#include <stdint.h>

enum {
    ST_MOST_RANKS = 1 << 20,
    ST_MOST_ENTRIES = 1 << 24, /* in a file or a frame, and so the events of a step in a pack */
    ST_MOST_VALUES = 1 << 22,  /* of one entry, and so the tensors of a snapshot */
    ST_LONGEST_NAME = 1 << 20,
};

#define ST_MOST_TABLE_BYTES ((uint64_t)1 << 32) /* all of a file or a frame but its blobs */
#define ST_MOST_STEPS ((int64_t)1 << 40)

#endif
