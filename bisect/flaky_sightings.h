/* What flaky_sightings.c keeps of events, for flaky_split.c. */
#ifndef ST_FLAKY_SIGHTINGS_H
#define ST_FLAKY_SIGHTINGS_H

#include "bisect/flaky_split.h"

/* The n-th event of a rank with some name, module and line. */
typedef struct st_known_event {
    size_t position; /* of its rank */
    int64_t rank;
    st_string description;
    bool is_arrival;
} st_known_event;

typedef enum {
    ST_ABSENT,
    ST_FINITE,
    ST_NOT_FINITE,
    ST_BROKE_OFF
} st_event_state;

typedef struct {
    int64_t time;
    float size;             /* of what it wrote */
    uint32_t reads, writes; /* hashes; the arguments count as read */
    uint32_t follows;       /* the known event before it, counted from 1; the first follows 0 */
    uint32_t entry;
    st_event_state state;
} st_sighting;

/* By known event, of which the later ones are absent. */
typedef struct st_repeat {
    ST_ARRAY(st_sighting) seen;
} st_repeat;

#endif
