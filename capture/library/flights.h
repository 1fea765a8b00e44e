/* Calls of NCCL that are on a stream. A word that the stream writes to host memory tells when they are over,
 * and a thread of ours then completes their tickets. The exported part is for the probe alone.
 *
 * A call may be waiting for a peer that waits for this rank's next call. So a blocking replay stops waiting
 * for the device while any call is unfinished, and hashes on-stream. */
#ifndef ST_FLIGHTS_H
#define ST_FLIGHTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Completes what is over. Must not have the session's lock. */
void st_flights_sweep(void);

/* These two go around the time when NCCL has calls that are not followed yet. They nest. */
void steptrace_private_hold(void *stream);
void steptrace_private_release(void);

/* Follows calls of `owner`'s that `stream` already holds. False if this thread cannot add to it now. */
bool steptrace_private_follow(const void *owner, void *stream, const int64_t *tickets, size_t count);

/* Fails the owner's unfinished calls. Their stream goes on once they are aborted, as if they were over. */
void steptrace_private_abandon(const void *owner, const char *error);

/* In a blocking replay, gives the calls a moment to finish, so that it can go on blocking. */
void steptrace_private_await(void);

#endif
