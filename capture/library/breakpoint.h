/* Stopping a replay before one event of its last step. */
#ifndef ST_BREAKPOINT_H
#define ST_BREAKPOINT_H

#include "base/log.h"

/* For each entry that a replay begins. The session's lock is not held. */
void st_breakpoint_pass(const struct steptrace_site *site, const st_entry *row);

/* Whether this is that event, and the command wants the bytes of its operands. */
bool st_breakpoint_keeps(const st_entry *row);

#endif
