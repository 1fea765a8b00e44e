/* What a snapshot's slot has no room for goes straight into its file, while the job waits. */
#ifndef ST_STREAM_H
#define ST_STREAM_H

#include "capture/library/entry.h"

/* Adds the tensor's blob to the entry, or else gives the snapshot up. It is on the device or on the host, as
 * `flags` say. */
void st_stream_tensor(struct steptrace_entry *entry, const st_tensor *tensor, uint32_t flags,
                      st_digest digest);

#endif
