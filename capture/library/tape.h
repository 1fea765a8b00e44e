/* What the adapter needs to write a tape and to run one. Exported, but no part of the API. */
#ifndef ST_LIBRARY_TAPE_H
#define ST_LIBRARY_TAPE_H

#include "steptrace.h"

int32_t steptrace_private_ordinal(struct steptrace_entry *entry);

/* Half of the digest of bytes on the host or, as `flags` say, on the device. 0 if they cannot be read. */
uint64_t steptrace_private_digest(void *bytes, int64_t size, uint32_t flags, void *stream);

/* Describes an entry of the plan, with strings that stay valid. Returns the number of elements in its first
 * value, or -1 past the last entry. */
int64_t steptrace_private_planned(int64_t point, struct steptrace_site *site);

#endif
