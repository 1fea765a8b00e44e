/* Pairing the entries of two runs, across extra and missing ones. */
#ifndef ST_ALIGN_H
#define ST_ALIGN_H

#include "base/log.h"

/* Fills in, for each log's entries, the index of the twin event in the other, or ST_NONE. */
void st_align_events(const st_log *a, const st_log *b, size_t *a_twins, size_t *b_twins);

/* The twin in `log` of an event of `own`, or NULL. */
const st_entry *st_aligned_event(const st_log *log, const st_log *own, const st_entry *event);

/* After st_align_events, pairs the same operators on lines whose text was edited. */
void st_align_edited(const st_log *a, const st_log *b, size_t *a_twins, size_t *b_twins);

/* The point of `other` that plays the part of `point`, or NULL. */
const st_entry *st_twin_point(const st_log *log, const st_entry *point, const st_log *other);

#endif
