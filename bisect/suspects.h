/* The state whose difference between two runs may explain that of an event. */
#ifndef ST_SUSPECTS_H
#define ST_SUSPECTS_H

#include "bisect/divergence.h"

typedef struct {
    uint16_t role;
    char *name; /* in the records, for the caller to free; NULL if there is no suspect */
} st_suspect;

/* `seen_at` is the point of the bad run's log where the difference showed. */
st_suspect st_find_suspect(const st_divergence *divergence, st_origin origin, const st_entry *seen_at);

#endif
