/* The inside of the mock NCCL. Ranks are processes that share a segment of mailboxes. A call ends only once
 * its peers have run the matching one, so a call that is missing, or that differs, hangs. */
#ifndef MOCK_EXCHANGE_H
#define MOCK_EXCHANGE_H

#include "client.h"

#include <nccl.h>
#include <stdatomic.h>

enum {
    MAX_RANKS = 8,
    MAX_GROUPED = 64,
    LANES = 2, /* collectives, and sends */
};

typedef struct {
    uint64_t started, finished; /* transfers take a mailbox in turn */
} turns;

struct ncclComm {
    mock_client client;
    uint64_t id;
    int rank, size, splits;
    bool blocking;
    atomic_bool aborted;
    struct segment *segment;
    turns sends[LANES][MAX_RANKS], receives[LANES][MAX_RANKS];
    struct group *pending; /* what a communicator that does not block has yet to do */
};

typedef enum {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    BROADCAST,
    REDUCE,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND,
    RECV
} call_kind;

typedef struct {
    call_kind kind;
    const void *from;
    void *to;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int peer; /* or the root */
    ncclComm_t comm;
    cudaStream_t stream;
} call;

/* members.c */

/* Makes a member, without waiting for the others. */
ncclResult_t mock_join(ncclComm_t *made, uint64_t id, int size, int rank, bool blocking);
void mock_await_members(ncclComm_t comm);
ncclResult_t mock_split(ncclComm_t parent, int colour, int key, ncclComm_t *made);

typedef struct {
    atomic_bool full;
    uint64_t signature;
    char bytes[16384];
} mailbox;

mailbox *mock_mailbox(ncclComm_t comm, int lane, int from, int to);

/* exchange.c */

bool mock_is_valid(const call *each);

/* Launches the calls that are for this stream, as one kernel. */
ncclResult_t mock_launch_calls(const call *calls, int count, cudaStream_t stream);

#endif
