/* A baseline is a trace of digests alone: it can be compared with, but not replayed. */
#ifndef ST_STORE_BASELINE_H
#define ST_STORE_BASELINE_H

#include "store/trace.h"

bool st_trace_is_baseline(const st_trace *trace);

/* A text among the run's options, such as its "commit" or its "events", or NULL. The caller frees it. */
char *st_trace_setting(const st_trace *trace, const char *name);

/* Adds a note if it is a baseline. */
void st_describe_baseline(const st_trace *trace, st_strings *notes);

/* False for a baseline. */
bool st_trace_has_data(const st_trace *trace, st_error *error);

#endif
