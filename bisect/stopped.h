/* Findings for a replay that faulted, crashed or hung, and for a library call that failed. */
#ifndef ST_STOPPED_H
#define ST_STOPPED_H

#include "bisect/flow.h"
#include "bisect/verdict.h"

/* The event that faulted or never ended, or else the line of a crash or a hang. NULL if the replay did not
 * stop in such a way, or left no place. */
const st_entry *st_find_stop(const st_replay *replay);

/* `trace` is the path to show in a command. */
st_finding st_describe_stop(const st_replay *replay, const st_entry *stop, const char *trace);

/* The caller frees it. */
char *st_sanitizer_command(const char *trace, int64_t step);

/* The first call or launch that failed without raising, and that no retry made up for. With `slice`, by
 * entry, only among those whose output was used. */
const st_entry *st_find_ignored_error(const st_flow *flow, const bool *slice);
st_finding st_describe_library_error(const st_log *log, const st_entry *call);

#endif
