/* Which operator and which kernel stand for an event. */
#ifndef ST_BLAME_H
#define ST_BLAME_H

#include "base/log.h"

/* The outermost event around an entry, or the entry itself. */
const st_entry *st_outermost_event(const st_log *log, const st_entry *entry);

/* The kernel that an event is, or the one inside it that made its result. NULL if it ran none. `doubtful` is
 * set to how many it ran where the digests do not single one out, and otherwise to 0. */
const st_entry *st_blamed_kernel(const st_log *log, const st_entry *event, size_t *doubtful);

#endif
