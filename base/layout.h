/* The names of a trace's files, relative to its directory. docs/format.md describes them. */
#ifndef ST_LAYOUT_H
#define ST_LAYOUT_H

#include <inttypes.h>

/* In a run that other nodes or a requeue may join, each `record` has a directory with all the rest. */
#define ST_NODE_PREFIX "node-"
#define ST_RUN_FILE "run.h5"
#define ST_END_FILE "end.h5"
#define ST_HAS_END \
    "has-end" /* an empty directory, made after that file, so that its loss is not taken for a kill */
#define ST_STALL_FILE "stall.h5"
#define ST_ATTEMPT_DIRECTORY "attempt-%" PRId64
#define ST_RANK_DIRECTORY ST_ATTEMPT_DIRECTORY "/rank-%" PRId64
#define ST_SEGMENT_FILE "records-%06" PRId64 "-step-%" PRId64 ".%s" /* sequence, first step, h5 or spool */
/* "digests" or "dropped", the first and the last sequence, and the first step. */
#define ST_REDUCED_FILE "%s-%06" PRId64 "-%06" PRId64 "-step-%" PRId64 ".h5"
#define ST_SNAPSHOT_FILE "snapshot-%09" PRId64 ".h5"
#define ST_LAUNCHES_FILE "launches.h5"

/* In a rank's directory: a snapshot that is being streamed, and where its blobs begin. */
#define ST_STREAM_FILE "snapshot-stream.partial"
enum {
    ST_STREAM_OFFSET = 16384
};

#endif
