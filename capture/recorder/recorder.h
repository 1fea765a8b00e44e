/* The recorder: a process of its own that writes the ranks' snapshots and spools as HDF5, watches
 * for hangs, and outlives a kill of the job and of the command. */
#ifndef ST_RECORDER_H
#define ST_RECORDER_H

#include "store/file.h"

#include <sys/types.h>

typedef struct {
    size_t most_snapshots;
    int64_t memory_budget, overhead_budget; /* as st_costs has them */
    double hang_timeout;                    /* seconds, or 0 */
    bool kill_on_hang;
} st_recorder_options;

/* What the command holds of it. */
typedef struct {
    int socket;
    pid_t id;
    bool is_gone; /* it died, or never started */
} st_recorder;

/* `lock` is the trace's, which the recorder must not hold. */
st_recorder st_recorder_start(const st_store *store, const st_recorder_options *options, int lock);

/* Says that the command has ended, and waits for what was handed over to be written. False if the recorder
 * is gone, or takes minutes. */
bool st_recorder_finish(st_recorder *handle);

#endif
