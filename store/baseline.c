#include "store/baseline.h"

#include "base/text.h"
#include "base/value.h"

#include <stdlib.h>

bool st_trace_is_baseline(const st_trace *trace)
{
    return st_trace_figure(&trace->run, "baseline", 0);
}

char *st_trace_setting(const st_trace *trace, const char *name)
{
    const st_log *run = &trace->run;
    return st_value_bytes(run, st_value_find(run, run->entries.items, STEPTRACE_SETTING, name));
}

void st_describe_baseline(const st_trace *trace, st_strings *notes)
{
    if (!st_trace_is_baseline(trace))
        return;
    char *commit = st_trace_setting(trace, "commit");
    char *events = st_trace_setting(trace, "events");
    ST_ADD(*notes, st_format("This is a baseline%s%.12s%s. It holds digests alone, and %s%s.",
                             commit ? " of commit " : "", commit ? commit : "",
                             st_trace_figure(&trace->run, "dirty", 0) ? " with uncommitted changes" : "",
                             events ? "events for these steps: " : "no events", events ? events : ""));
    free(commit);
    free(events);
}

bool st_trace_has_data(const st_trace *trace, st_error *error)
{
    if (!st_trace_is_baseline(trace))
        return true;
    char *path = st_quote((const char *[]){trace->store.shown, NULL});
    st_error_set(error,
                 "%s is a baseline, which cannot be replayed: it holds digests, but no weights and no data. "
                 "Next: steptrace check %s -o DIR -- CMD keeps a trace that can",
                 trace->store.shown, path);
    free(path);
    return false;
}
