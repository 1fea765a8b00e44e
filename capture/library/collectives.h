/* The log of collectives, beyond the public API. The exported part is for the probe alone. */
#ifndef ST_COLLECTIVES_H
#define ST_COLLECTIVES_H

#include "steptrace.h"

/* Logs the groups that were made before the rank attached. Must not have the lock. */
void st_groups_declare(void);

/* The mode, which is also known in a process that has yet to attach. */
int steptrace_private_mode(void);

/* steptrace_issue, at the line of the user's that is calling. */
int64_t steptrace_private_issue(const char *name, const struct steptrace_collective *collective,
                                const struct steptrace_entry *event);

#endif
