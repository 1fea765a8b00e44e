/* What a finding keeps of the replay and the source in which it was made. */
#ifndef ST_EVIDENCE_H
#define ST_EVIDENCE_H

#include "base/log.h"

typedef struct {
    st_log log;   /* the replay's settings, points, events and failure, without tensors' bytes */
    size_t cause; /* the finding's own entry in it, counted from 1; or 0 */
} st_evidence;

/* `cause` may be NULL, or a copy of an entry with another place in the source. */
st_evidence st_evidence_of(const st_log *replay, const st_entry *cause);
bool st_evidence_has_events(const st_evidence *evidence);

/* Copies an entry with its values. Of their bytes it keeps only those of settings, and holds them in memory.
 */
void st_copy_without_data(st_log *log, const st_log *from, const st_entry *entry);

typedef struct {
    st_strings lines;
    int first;
} st_excerpt;

/* The lines around one of a file, which may be relative to `directory`. There are none unless that line still
 * reads as `code`. */
st_excerpt st_excerpt_read(const char *directory, const char *file, int line, const char *code);

#endif
