/* All that a report tells of a run, read without running anything. */
#ifndef ST_STORY_H
#define ST_STORY_H

#include "bisect/curves.h"
#include "bisect/outcome.h"
#include "bisect/saved.h"

/* Each kind of report holds this near its start, so that a later one may replace it. */
#define ST_REPORT_MARK "steptrace report"

typedef struct {
    st_trace *trace;
    st_outcome outcome;
    /* Where none exists, its verdict holds what the records alone say: a symptom, notes and no findings. */
    st_saved saved;
    st_focus focus;
    st_curves curves;
    st_log stored_events;
    /* The first finding's evidence, or else one step of the records. Either is of the focused rank. */
    const st_log *events;
    const st_entry *cause; /* among those, or NULL */
} st_story;

/* `good` is the other run of two, or NULL. Free the story even if this fails. */
bool st_story_read(st_story *story, st_trace *trace, st_trace *good, st_error *error);
void st_story_free(st_story *story);

#endif
