/* What a recording costs, and which of its steps can be replayed. */
#ifndef ST_USAGE_H
#define ST_USAGE_H

#include "base/costs.h"
#include "bisect/outcome.h"

/* Each of these steps can be replayed. */
typedef struct {
    int64_t first, last;
    int64_t most_rolled; /* the most steps from a snapshot to one of them */
    int64_t last_rolled; /* and to the last */
} st_stretch;

typedef struct {
    uint64_t snapshot_bytes, record_bytes, total_bytes; /* of all attempts */
    uint64_t disk_budget;                               /* of all nodes; 0 if unknown */
    bool has_costs;
    st_costs costs; /* of the rank that was held up longest, but with any rank's largest counts */
    ST_ARRAY(st_stretch) replayable;
    st_numbers shared;    /* the snapshots that all ranks have */
    int64_t digests_only; /* the most steps that any rank has only digests of */
    int64_t dropped;      /* or nothing */
} st_usage;

st_usage st_usage_of(st_trace *trace, const st_outcome *outcome);
void st_usage_free(st_usage *usage);

/* A time as a part of the job's. */
double st_usage_part(const st_usage *usage, int64_t time);

#endif
