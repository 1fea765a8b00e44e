/* Watches: memory that a replay is asked to keep an eye on from one entry to a later one, between which no
 * event says that it writes there. A change is logged as an UNSEEN event. */
#ifndef ST_WATCH_H
#define ST_WATCH_H

#include "capture/library/entry.h"

bool st_watch_load(st_error *error);

/* Whether every line and event is checked, and not only each watch's end. */
bool st_watch_is_close(void);

void st_watch_before(struct steptrace_entry *entry);
void st_watch_between_lines(void *stream);

/* What this finds belongs after the entry, so it is left in `unseen` for st_watch_log, which frees it. */
void st_watch_after(struct steptrace_entry *entry, st_log *unseen);
void st_watch_log(st_log *unseen);

/* The replay itself has overwritten this tensor. */
void st_watch_forgive(const st_tensor *tensor);

#endif
