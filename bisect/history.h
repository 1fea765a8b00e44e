/* Since when each named tensor has been non-finite, or unchanged, from the records alone. */
#ifndef ST_HISTORY_H
#define ST_HISTORY_H

#include "base/log.h"

typedef struct {
    uint64_t first_nans, first_infinities; /* at first sight: masks and placeholders */
    int64_t since;                         /* the step from which it has had more than those, or -1 */
    int32_t ordinal;                       /* and the point in that step */
    st_digest digest;                      /* the last that the records hold */
    int64_t changed_at;                    /* the step where that appeared, or -1 if it always was so */
} st_tensor_history;

typedef struct {
    ST_ARRAY(st_tensor_history) tensors;
    st_map index;
} st_history;

void st_history_add(st_history *history, const st_log *log, const st_entry *point);

/* NULL if the records never held it. */
const st_tensor_history *st_history_find(const st_history *history, const st_log *log, const st_value *value);

void st_history_free(st_history *history);

/* A key for a value's role and name. */
uint64_t st_value_key(const st_log *log, const st_value *value);

#endif
