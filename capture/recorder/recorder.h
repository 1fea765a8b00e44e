/* The recorder: a process of its own that writes the ranks' snapshots and spools as HDF5, watches
 * for hangs, and outlives a kill of the job and of the command. */
#ifndef ST_RECORDER_H
#define ST_RECORDER_H

#include "capture/recorder/thinning.h"

typedef struct {
    st_shelf_limits snapshots; /* the bytes are shared among the ranks */
    double hang_timeout;       /* seconds, or 0 */
    bool kill_on_hang;
} st_recorder_options;

/* `lock` is the trace's, which the recorder must not hold. Returns a handle, or -1. */
int st_recorder_start(const st_store *store, const st_recorder_options *options, int lock, st_error *error);

/* Says that the command has ended, and waits for what was handed over to be written. */
void st_recorder_finish(int handle);

#endif
