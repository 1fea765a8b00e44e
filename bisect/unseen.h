/* Memory that changes with no event saying so: which to watch in another replay, and what the changes mean.
 */
#ifndef ST_UNSEEN_H
#define ST_UNSEEN_H

#include "bisect/flow.h"
#include "bisect/verdict.h"

/* Adds a watch for each read in the slice that the digests do not show to be what was last written, and for
 * its like in the other steps. Returns the bytes to be watched. */
uint64_t st_unseen_suspects(const st_flow *flow, const bool *slice, st_log *watches);

typedef struct {
    const st_entry *change; /* in the log of the replay with the watches; NULL for none */
    const st_entry *from;   /* in the watches: it and the entry after it are the watch */
    bool is_cause;          /* otherwise it is how the job gets results from native code */
} st_unseen;

/* The change that best explains the slice's trouble. */
st_unseen st_unseen_judge(const st_flow *flow, const bool *slice, const st_log *watches,
                          const st_log *watched);

st_finding st_describe_unseen(const st_flow *flow, const st_log *watches, const st_log *watched,
                              st_unseen unseen);

#endif
