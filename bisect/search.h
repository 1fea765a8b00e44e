/* The searches that order replays, and what they share. */
#ifndef ST_SEARCH_H
#define ST_SEARCH_H

#include "bisect/difference.h"

/* Free the verdict even if these fail. */
bool st_bisect_one(st_verdict *verdict, st_trace *trace, const st_replay_options *options, st_error *error);
bool st_bisect_two(st_verdict *verdict, st_trace *good, st_trace *bad, const st_replay_options *options,
                   st_error *error);

/* The latest replay of a trace, kept in case the same steps are wanted again. */
typedef struct {
    st_trace *trace;
    st_request request;
    st_replay replay;
    bool has_run;
} st_window;

/* Replays `last` with the `depth` steps before it, and adds the replay's figures to the verdict. */
bool st_window_show(st_window *window, int64_t last, int64_t depth, st_verdict *verdict, st_error *error);

/* After a change to its request. */
void st_window_expire(st_window *window);

/* From now on the window shows this rank, and findings are of it. */
void st_window_focus(st_window *window, int64_t rank, st_verdict *verdict);

/* Adds a finding from the logs that two windows hold, the good run's first, and runs nothing. False if they
 * accuse nothing. */
bool st_blame_from_logs(st_verdict *verdict, const st_difference *difference, const st_window *windows);

/* The words that open this trace again. The caller frees them. */
char *st_trace_arguments(const st_trace *trace);

/* Suggests replaying a step. */
void st_suggest_replay(st_verdict *verdict, const st_trace *trace, int64_t step);

#endif
