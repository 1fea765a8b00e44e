/* Results as text for a terminal, or as one JSON object. Both go to standard output. */
#ifndef ST_REPORT_H
#define ST_REPORT_H

#include "bisect/outcome.h"
#include "device/checkup.h"
#include "store/verify.h"

typedef struct {
    void (*outcome)(st_trace *trace, const st_outcome *outcome);
    void (*replay)(int64_t step, const st_replay *replay, bool with_events);
    void (*events)(int64_t step, const st_log *log);
    void (*checks)(const st_checks *checks);
    void (*verdict)(const st_verdict *verdict);
    void (*verification)(const char *path, const st_verification *result);
    void (*error)(const char *message); /* besides the message on standard error */
} st_reporter;

static inline const char *st_event_kind_name(const st_entry *event)
{
    static const char *const names[] = {"operator", "host", "kernel", "copy", "library", "unseen"};
    return event->kind - STEPTRACE_OPERATOR < ST_COUNT(names) ? names[event->kind - STEPTRACE_OPERATOR]
                                                              : "event";
}

static inline const char *st_conclusion_name(st_conclusion conclusion)
{
    static const char *const names[] = {"clean", "found", "inconclusive"};
    return names[conclusion];
}

/* A step's events in the order in which they began. The caller frees the items. */
typedef ST_ARRAY(const st_entry *) st_events;
st_events st_events_in_order(const st_log *log, int64_t step);

extern const st_reporter st_text_reporter, st_json_reporter;

#endif
