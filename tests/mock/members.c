/* How the members of a mock communicator find each other. */
#include "exchange.h"
#include "library_kernels.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    NAP_MICROSECONDS = 2000
};

typedef struct {
    atomic_int split;
    int colour, key;
} choice;

struct segment {
    atomic_int members;
    choice choices[2][MAX_RANKS]; /* a member is at most one split ahead of another */
    mailbox mailboxes[LANES][MAX_RANKS][MAX_RANKS];
};

static struct segment *enter_segment(uint64_t id, int size)
{
    char name[48];
    snprintf(name, sizeof name, "/nccl-mock-%" PRIx64, id);
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    if (file < 0)
        return NULL;
    struct segment *segment = MAP_FAILED;
    if (ftruncate(file, sizeof *segment) == 0)
        segment = mmap(NULL, sizeof *segment, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (segment == MAP_FAILED || ++segment->members == size)
        shm_unlink(name);
    return segment == MAP_FAILED ? NULL : segment;
}

ncclResult_t mock_join(ncclComm_t *made, uint64_t id, int size, int rank, bool blocking)
{
    struct ncclComm comm = {.id = id, .rank = rank, .size = size, .blocking = blocking};
    if (!made || size > MAX_RANKS || rank < 0 || rank >= size)
        return ncclInvalidArgument;
    if (!mock_client_open(&comm.client, MOCK_NCCL_KERNEL))
        return ncclUnhandledCudaError;
    comm.segment = enter_segment(id, size);
    *made = comm.segment ? malloc(sizeof comm) : NULL;
    if (!*made)
        return ncclSystemError;
    **made = comm;
    return ncclSuccess;
}

void mock_await_members(ncclComm_t comm)
{
    while (comm->segment->members < comm->size)
        usleep(NAP_MICROSECONDS);
}

ncclResult_t mock_split(ncclComm_t parent, int colour, int key, ncclComm_t *made)
{
    int split = ++parent->splits, size = 0, rank = 0;
    choice *choices = parent->segment->choices[split % 2];
    choices[parent->rank].colour = colour;
    choices[parent->rank].key = key;
    choices[parent->rank].split = split;
    for (int i = 0; i < parent->size; i++) {
        while (choices[i].split != split)
            usleep(NAP_MICROSECONDS);
        size += choices[i].colour == colour;
        rank += choices[i].colour == colour &&
                (choices[i].key < key || (choices[i].key == key && i < parent->rank));
    }
    if (colour == NCCL_SPLIT_NOCOLOR)
        return ncclSuccess;
    uint64_t id = (parent->id + (uint64_t)split) * 0x9e3779b97f4a7c15U + (uint64_t)colour;
    ncclResult_t result = mock_join(made, id, size, rank, parent->blocking);
    if (result == ncclSuccess)
        mock_await_members(*made);
    return result;
}

mailbox *mock_mailbox(ncclComm_t comm, int lane, int from, int to)
{
    return &comm->segment->mailboxes[lane][from][to];
}
