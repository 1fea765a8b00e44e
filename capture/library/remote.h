/* Values that live on a device. */
#ifndef ST_REMOTE_H
#define ST_REMOTE_H

#include "capture/library/entry.h"

/* Queues the digests of the values added since the last call. Only a blocking replay waits for them. */
void st_remote_launch(struct steptrace_entry *entry);

/* A batch of the entry that has not arrived, or NULL. */
const st_batch *st_remote_outstanding(const struct steptrace_entry *entry);

/* Takes in what has arrived, and drops the values of what has not. */
void st_remote_collect(struct steptrace_entry *entry);

void st_remote_warn_of_waiting(const struct steptrace_entry *entry, const char *name);

/* The rest wait for the device. */

/* For a tensor on the device or on the host, as `flags` say. Bytes are in the stored order, and the caller
 * frees them. */
char *st_gather_anywhere(const st_tensor *tensor, uint32_t flags);
bool st_scatter_anywhere(const st_tensor *tensor, uint32_t flags, const char *bytes);
bool st_summarise_anywhere(const st_tensor *tensor, st_number number, uint32_t flags, st_summary *summary);

#endif
