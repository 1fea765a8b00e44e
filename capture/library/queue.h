/* Entries reach the log in the order of their commits, each once its digests have arrived. A thread of
 * ours watches for those by reading host memory, so that a job that hangs or dies has its records. */
#ifndef ST_QUEUE_H
#define ST_QUEUE_H

#include "capture/library/entry.h"

/* Takes the entry over. Needs the lock. */
void st_queue_push(struct steptrace_entry *entry);

/* Waits for every entry, and must not have the lock. If the device gets no further, the rest is dropped and
 * the count of steps goes back to where the device is. Returns the name of the error if the context is
 * ruined, and otherwise NULL. */
const char *st_queue_drain(void);

#endif
