/* Reading and comparing the values of a log. */
#ifndef ST_VALUE_H
#define ST_VALUE_H

#include "base/log.h"

/* The value's layout, without data. */
st_tensor st_value_tensor(const st_log *log, const st_value *value);
st_number st_value_number(const st_log *log, const st_value *value);
bool st_value_is_text(const st_log *log, const st_value *value);

/* NULL if the entry is NULL or has no such value. */
const st_value *st_value_find(const st_log *log, const st_entry *entry, uint16_t role, const char *name);

/* The value of `entry` with the role and name of another log's value, which is the `position`-th of its own.
 */
const st_value *st_value_twin(const st_log *log, const st_entry *entry, const st_log *other,
                              const st_value *value, size_t position);

int64_t st_value_integer(const st_log *log, const st_entry *entry, uint16_t role, const char *name,
                         int64_t missing);

/* Reads a blob into `to` and checks it against its digest. */
bool st_blob_read(const st_log *log, const st_blob *blob, void *to, st_error *error);

bool st_blobs_check(const st_log *log, st_error *error);

/* For blobs that are too large to hold: the first reads one through, and the second checks nothing. */
bool st_blob_check(const st_log *log, const st_blob *blob, st_error *error);
bool st_blob_read_part(const st_log *log, const st_blob *blob, uint64_t start, size_t size, void *to,
                       st_error *error);

/* The checked bytes with a NUL after them, for the caller to free. NULL if they cannot be had. */
char *st_value_bytes(const st_log *log, const st_value *value);

/* Equal shape, type and digest. Digests of tensors stored in different orders cannot be compared,
 * so those count as the same when their statistics agree. */
bool st_value_same(const st_log *a_log, const st_value *a, const st_log *b_log, const st_value *b);

/* The relative difference of two values' norms and peaks: a lower bound on how far apart they are. */
double st_value_distance(const st_value *a, const st_value *b);

/* An allocation of the driver's of which nothing is known: its digest never accuses alone. */
static inline bool st_value_is_anonymous(const st_log *log, const st_value *value)
{
    return value->flags & STEPTRACE_GUESSED && st_value_number(log, value) == ST_OPAQUE;
}

static inline bool st_role_is_state_tensor(uint16_t role)
{
    return role == STEPTRACE_WEIGHT || role == STEPTRACE_BUFFER || role == STEPTRACE_MOMENT;
}

#endif
