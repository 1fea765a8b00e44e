/* Completing the tickets of NCCL's calls. A communicator that does not block returns before its calls are on
 * their streams, and the job must poll it until they are. Only then can a marker go behind them. */
#include "base/array.h"
#include "capture/library/flights.h"
#include "probe/nccl_hooks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    TICKETS_PER_MARKER = 256
};

/* One group's calls, which one thread of NCCL's launches together. */
typedef struct deferral {
    struct deferral *next;
    size_t count;
    st_nccl_issued calls[];
} deferral;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static deferral *deferrals;

const char *st_nccl_meaning(ncclResult_t result)
{
    __typeof__(ncclGetErrorString) *meaning = ST_LIBRARY_FUNCTION(ncclGetErrorString);
    return meaning ? meaning(result) : "an NCCL error";
}

static bool mark(const st_nccl_issued *calls, size_t count)
{
    int64_t tickets[TICKETS_PER_MARKER];
    bool all = true;
    for (size_t done = 0, run = 0; done < count; done += run) {
        const st_nccl_issued *first = &calls[done];
        for (run = 0; done + run < count && run < TICKETS_PER_MARKER && first[run].stream == first->stream &&
                      first[run].communicator == first->communicator;
             run++)
            tickets[run] = first[run].ticket;
        all &= steptrace_private_follow(first->communicator, first->stream, tickets, run);
    }
    return all;
}

static void fail(const st_nccl_issued *calls, size_t count, const char *error)
{
    for (size_t i = 0; i < count; i++)
        steptrace_complete(calls[i].ticket, NULL, error);
}

static void defer(const st_nccl_issued *calls, size_t count)
{
    deferral *added = malloc(sizeof *added + count * sizeof *calls);
    if (!added)
        return;
    added->count = count;
    memcpy(added->calls, calls, count * sizeof *calls);
    steptrace_private_hold(calls->stream);
    pthread_mutex_lock(&lock);
    added->next = deferrals;
    deferrals = added;
    pthread_mutex_unlock(&lock);
}

void st_nccl_follow(const st_nccl_issued *calls, size_t count, ncclResult_t result)
{
    if (count == 0)
        return;
    if (result == ncclSuccess)
        mark(calls, count);
    else if (result == ncclInProgress)
        defer(calls, count);
    else
        fail(calls, count, st_nccl_meaning(result));
}

/* Needs the lock. Returns the link to it, or the one that ends the list. */
static deferral **find(ncclComm_t communicator)
{
    deferral **link = &deferrals;
    for (; *link; link = &(*link)->next)
        for (size_t i = 0; i < (*link)->count; i++)
            if ((*link)->calls[i].communicator == communicator)
                return link;
    return link;
}

bool st_nccl_is_deferred(ncclComm_t communicator)
{
    pthread_mutex_lock(&lock);
    bool is_deferred = *find(communicator);
    pthread_mutex_unlock(&lock);
    return is_deferred;
}

/* A thread without a context cannot add a marker, and leaves that to the next that polls. */
static void settle(ncclComm_t communicator, const char *error)
{
    pthread_mutex_lock(&lock);
    for (deferral **link; *(link = find(communicator));) {
        deferral *each = *link;
        if (error)
            fail(each->calls, each->count, error);
        else if (!mark(each->calls, each->count))
            break;
        *link = each->next;
        free(each);
        steptrace_private_release();
    }
    pthread_mutex_unlock(&lock);
}

void st_nccl_resume(ncclComm_t communicator, ncclResult_t state)
{
    settle(communicator, state == ncclSuccess ? NULL : st_nccl_meaning(state));
    steptrace_private_await();
}

void st_nccl_abandon(ncclComm_t communicator)
{
    static const char error[] = "the communicator was aborted";
    settle(communicator, error);
    steptrace_private_abandon(communicator, error);
}
