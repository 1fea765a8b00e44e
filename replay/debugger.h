/* Ranks that run under a tool, or stop in a debugger. */
#ifndef ST_DEBUGGER_H
#define ST_DEBUGGER_H

#include "replay/request.h"

/* Whether `under`, which may be NULL, starts gdb or cuda-gdb. */
bool st_tool_is_debugger(const char *under);

/* Whether a person at the terminal steers one of the ranks. */
bool st_is_attended(const st_replay_options *options);

/* The shell words to put before a rank's command, or NULL. The caller frees them. */
char *st_tool_words(const st_replay_options *options, int64_t rank);

/* Adds to a rank's order: its variables, and whether it is "unhurried", "attended" or has a "free_tool". */
void st_debugger_instruct(st_log *order, const st_replay_options *options, int64_t rank);

#endif
