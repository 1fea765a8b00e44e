/* The command's side of a recording: the recorder process, the job's environment, and the trace's end. */
#ifndef ST_RECORDING_H
#define ST_RECORDING_H

#include "capture/recorder/job.h"
#include "capture/recorder/recorder.h"
#include "store/trace.h"

/* What is 0 or NULL takes its default. */
typedef struct {
    char *const *command;
    const char *events;
    int64_t snapshot_every, disk_budget, memory_budget;
    double hang_timeout, overhead_budget;
    bool kill_on_hang, deterministic, launch_ring;
} st_recording_options;

typedef struct {
    st_recording_options options;
    st_installation installation;
    st_store store;
    st_recorder recorder;
    int lock, warning, reserve;
    bool has_warned; /* set at the end: the user has been told of some trouble */
    int ledger;      /* its number */
} st_recording;

/* The entry of a trace's run.h5, to which the caller may add settings. */
st_log st_describe_run(const st_recording_options *options);

/* Makes the trace at `path`, or with an identity joins it, and starts the recorder. */
bool st_recording_begin(st_recording *recording, const st_recording_options *options, const char *path,
                        const st_identity *identity, st_log *run, st_error *error);

/* For the job, between fork and exec. The argument is the recording. */
void st_recording_enter_job(const void *recording);

/* Once the job has ended. The arguments are those of st_trace_end. */
bool st_recording_end(st_recording *recording, int wait_status, int64_t interrupted, st_error *error);

#endif
