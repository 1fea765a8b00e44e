/* All that the command shares with the copies of `steptrace node` that the user's launcher starts. Both are
 * the same version, so messages are structures as they lie in memory. */
#ifndef ST_WIRE_H
#define ST_WIRE_H

#include "base/environment.h"
#include "base/files.h"
#include "replay/network.h"
#include "store/file.h"

/* The first half is the greeting, by which a node knows that it has reached this replay. */
enum {
    ST_KEY_SIZE = 2 * ST_GREETING_SIZE + 1
};

/* What a node sends first, without a header. */
typedef struct {
    char key[ST_KEY_SIZE], version[31];
    char host[HOST_NAME_MAX + 1];
    char machine[95]; /* equal for nodes that share a kernel and its network */
    st_path scratch;
    st_task task;
    st_contact door;
    uint32_t free_port;
} st_hello;

typedef enum {
    ST_TROUBLE = 1, /* from a node instead of any other message: the text of its error */
    ST_FILE,        /* either way: a file's contents */

    /* A log is a file with its frame. Its bytes in other files follow if the node asks. */
    ST_WANTED, /* from a node: a byte for each of the log's blobs, 1 if it cannot read it */

    /* A trial. */
    ST_ASSIGNMENT, /* to a node: st_assignment, then the doors' file and each rank's logs */
    ST_MEET,       /* to a node: all doors are open */
    ST_READY,      /* from a node */
    ST_START,      /* to a node */
    ST_PROGRESS,   /* from a node: st_node_progress. After the last, each rank's status and files */
    ST_STOP,       /* to a node */
    ST_STATUS,     /* from a node: a wait status */

    /* Fetching nodes' directories. */
    ST_SEARCH, /* to a node: st_search */
    ST_NAME,   /* from a node: an st_path with a node's directory, or a file in it; empty after the last */
    ST_ANSWER, /* to a node: a byte, 1 if that directory is wanted */
} st_message_type;

typedef struct {
    uint64_t ranks, all_ranks;
    st_path scratch;      /* of the first node on its machine, so that their ranks see each other's changes */
    st_contact neighbour; /* a door on another machine, or none; that of the lowest rank unless it is here */
    uint32_t holds_rendezvous, rendezvous_port;
} st_assignment;

typedef struct {
    int64_t silence; /* nanoseconds since the last sign of life, or -1 while a rank is warming up */
    uint32_t any_ended, is_last;
    uint32_t timed_out, reserved;
} st_node_progress;

typedef struct {
    st_path paths[2]; /* as the user typed it, and absolute */
    char run[ST_RUN_ID_SIZE];
} st_search;

/* The files of a rank that a node sends back, in this order. */
#define ST_RESULT_FILES \
    { \
        "log", "pulse", "output", "payloads" \
    }

#endif
