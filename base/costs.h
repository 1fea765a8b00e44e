/* What recording has cost a rank so far. Times are in nanoseconds, and sizes in bytes. */
#ifndef ST_COSTS_H
#define ST_COSTS_H

#include <stdint.h>

#define ST_EACH_COST(X) \
    X(elapsed)   /* from the rank's start to its last update */ \
    X(step_time) /* lately */ \
    /* The job was held up this long. */ \
    X(snapshots) \
    X(records) \
    X(waiting) /* for room on the disk */ \
    X(memory)  /* the most that its slots have held */ \
    /* Numbers of snapshots. */ \
    X(streamed) \
    X(refused) \
    /* The steps from the first up to the end may lack their inputs. */ \
    X(first_without_inputs) \
    X(end_without_inputs) \
    X(disk_budget)     /* of its `record` */ \
    X(memory_budget)   /* 0 unless one was given */ \
    X(overhead_budget) /* in millionths */

typedef struct {
#define ST_DECLARE_COST(name) int64_t name;
    ST_EACH_COST(ST_DECLARE_COST)
} st_costs;

#endif
