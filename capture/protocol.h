/* All that the library in a job shares with the command and the recorder. */
#ifndef ST_PROTOCOL_H
#define ST_PROTOCOL_H

#include "base/costs.h"
#include "base/layout.h"
#include "base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Set for every job. */
#define ST_ENV_PREFIX "STEPTRACE_"
#define ST_ENV_LIBRARY "STEPTRACE_LIBRARY"
#define ST_ENV_EVENTS "STEPTRACE_EVENTS"
#define ST_ENV_DETERMINISTIC "STEPTRACE_DETERMINISTIC"
/* Set by a rank, so that the processes it starts stay out. */
#define ST_ENV_OWNER "STEPTRACE_OWNER"

/* Set by record. */
#define ST_ENV_TRACE "STEPTRACE_TRACE"
#define ST_ENV_RUN "STEPTRACE_RUN"
#define ST_ENV_SNAPSHOT_EVERY "STEPTRACE_SNAPSHOT_EVERY"
#define ST_ENV_OVERHEAD_BUDGET "STEPTRACE_OVERHEAD_BUDGET" /* in millionths */
#define ST_ENV_DISK_BUDGET "STEPTRACE_DISK_BUDGET"
#define ST_ENV_MEMORY_BUDGET "STEPTRACE_MEMORY_BUDGET"
#define ST_ENV_LEDGER "STEPTRACE_LEDGER" /* see base/ledger.h */
#define ST_ENV_RING "STEPTRACE_RING"
/* Short hashes of the caller's NAME=value pairs, to tell them from those that a launcher sets. */
#define ST_ENV_INHERITED "STEPTRACE_INHERITED"
#define ST_INHERITED_HASH "%08" PRIx32 ","

/* Set by replay. The plan holds the recording's points, and the rank appends its entries to the log. */
#define ST_ENV_PLAN "STEPTRACE_PLAN"
#define ST_ENV_LOG "STEPTRACE_LOG"
#define ST_ENV_LAST_STEP "STEPTRACE_LAST_STEP"
#define ST_ENV_JUMP "STEPTRACE_JUMP"
#define ST_ENV_HOST_EVENTS "STEPTRACE_HOST_EVENTS"
#define ST_ENV_TRAIL "STEPTRACE_TRAIL"
#define ST_ENV_TRAIL_CONTAINER "STEPTRACE_TRAIL_CONTAINER" /* whose length goes with each line */
#define ST_ENV_ON_STREAM "STEPTRACE_ON_STREAM"
#define ST_ENV_ROUNDING "STEPTRACE_ROUNDING"
/* Isolation hides checkpoints from after this time, which a jump moves on. It names the first in a file.
 */
#define ST_ENV_HIDE_AFTER "STEPTRACE_HIDE_AFTER"
#define ST_HIDDEN_CHECKPOINT "hidden-checkpoint"
#define ST_ENV_FILL "STEPTRACE_FILL"
#define ST_ENV_TMPDIR "STEPTRACE_TMPDIR" /* the caller's, which holds the compilers' caches */
/* A frame with two entries for each watch: the one after which it starts, and the one before which it ends,
 * whose only value is the memory to watch. An UNSEEN event has its watch's number in `reserved`. */
#define ST_ENV_WATCHES "STEPTRACE_WATCHES"
#define ST_ENV_WATCH_CLOSELY "STEPTRACE_WATCH_CLOSELY"
#define ST_ENV_WATCH_UNDO "STEPTRACE_WATCH_UNDO" /* each change is taken back */
/* The file to which a rank appends what it received: each time an st_payload, and then the bytes. */
#define ST_ENV_PAYLOADS "STEPTRACE_PAYLOADS"
#define ST_ENV_BREAKPOINT "STEPTRACE_BREAKPOINT" /* the number of an event in the last step */
#define ST_ENV_PDB "STEPTRACE_PDB"               /* it stops in pdb */
#define ST_ENV_TRAP "STEPTRACE_TRAP"             /* it raises SIGTRAP */
#define ST_ENV_KEEP "STEPTRACE_KEEP"             /* the log keeps the bytes of its operands */
#define ST_ENV_UNHURRIED "STEPTRACE_UNHURRIED"   /* collectives do not time out */
/* A file that holds an st_pulse. It is there if the step may crash or hang. */
#define ST_ENV_PULSE "STEPTRACE_PULSE"

typedef struct {
    st_digest digest;
    uint64_t size;
} st_payload;

typedef struct {
    int64_t time; /* steady, of the last line or event; 0 before the hashed steps */
    int64_t step;
    uint32_t has_begun; /* it has reached a point or a collective, so its imports are behind it */
    uint32_t phase;
    int32_t micro_batch, line;
    char file[1024], code[256];
} st_pulse;

/* Real steps before a jump: DDP rebuilds its buckets after the first, and ZeRO-3 its prefetch order. */
enum {
    ST_WARM_UP_STEPS = 2
};

enum {
    ST_SLOTS = 2
};

enum st_message_kind {
    ST_HELLO = 1,      /* rank to recorder */
    ST_SPOOL_CLOSED,   /* rank to recorder */
    ST_SNAPSHOT_READY, /* rank to recorder, with the slot's descriptor */
    ST_SLOT_FREE,      /* recorder to rank */
    ST_RING_READY,     /* rank to recorder, with the ring's descriptor */
    ST_MEMORY_READY,   /* rank to recorder, with a descriptor that reads the rank's memory */
    ST_VITALS_READY,   /* rank to recorder, with the descriptor of its st_vitals */
    ST_ROOM_WANTED,    /* rank to recorder: its records need `size` more bytes of the disk budget */
    ST_TENSOR_OFFERED, /* rank to recorder: may it stream this one? */
    ST_ANSWERED,       /* recorder to rank, to either of those */
};

/* Addresses in the rank's process. All are 0 in a job without Python. */
typedef struct {
    uint64_t version; /* PY_VERSION_HEX */
    uint64_t runtime, interpreter, code_type;
} st_python_roots;

/* A job may recover from a bad loss, long before its state goes bad for good. */
typedef enum {
    ST_BAD_NUMBER, /* the loss or the state is not finite */
    ST_BAD_STATE,
    ST_ANOMALIES
} st_anomaly;

/* Written by a recorded rank, and read by the watchdog. */
typedef struct {
    _Atomic uint64_t moves;    /* the job's own code got further */
    _Atomic uint64_t arrivals; /* work that it began earlier, on a device or another thread, has finished */
    _Atomic int64_t step;
    _Atomic int32_t trainer; /* the thread that logged the last point */
    _Atomic bool ending;     /* it has logged its failure or its exit */
    _Atomic bool stopped;    /* it is no longer recorded */
    int64_t ranks;           /* on all nodes, or 0 if the launcher does not say */
    /* The first step with each, or -1. A message would reach a busy recorder too late. */
    _Atomic int64_t anomalies[ST_ANOMALIES];
    st_costs costs;
    st_python_roots python;
    char directory[PATH_MAX]; /* where it was started */
} st_vitals;

/* What a rank logs as it is brought down is not a move: the stacks from before still say where it stuck. */
static inline bool st_entry_is_move(const st_entry *entry)
{
    return !(entry->flags & STEPTRACE_FAILED) &&
           (entry->kind >= STEPTRACE_ORIGIN || entry->kind == STEPTRACE_GROUP ||
            entry->kind == STEPTRACE_ISSUED);
}

enum {
    ST_RING_STREAMS = 1024,
    ST_RING_LAUNCHES = 16384, /* the driver holds the host back long before it is this far ahead */
    ST_RING_LONGEST_NAME = 1023,
};

typedef struct {
    int64_t step;
    uint32_t sequence; /* counts the rank's launches from 1, and wraps */
    uint32_t stream, name;
    uint32_t grid[3], block[3];
} st_ring_launch;

typedef struct {
    uint32_t finished[ST_RING_STREAMS]; /* written by the device: each stream's last sequence that has run */
    uint64_t count;
    st_ring_launch launches[ST_RING_LAUNCHES];
    char names[4 << 20];
} st_ring;

/* A slot holds the tensors' bytes, then at `frame_offset` a frame that describes them. The frame's blobs name
 * one of these files, or ST_STREAM_FILE. */
#define ST_SLOT_FILE "slot"
#define ST_HELD_FILE "held"

typedef enum {
    ST_REFUSED,
    ST_GRANTED,
    ST_HELD /* an earlier snapshot has the tensor */
} st_answer;

typedef struct {
    uint32_t kind, slot;
    uint32_t ticket; /* a question's, and its answer's */
    st_answer answer;
    int64_t attempt, rank, step;
    uint64_t frame_offset, size;
    st_digest digest;
} st_message;

/* The recorder's socket is abstract, so that no path is too long and none is left behind. */
static inline socklen_t st_recorder_address(struct sockaddr_un *address, const char *run)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "steptrace-%.64s", run);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

#endif
