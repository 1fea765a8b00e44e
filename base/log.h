/* A log: entries in order, each with its values. Records, snapshots, events and replay plans all
 * have this shape, in memory, in frames and in HDF5. */
#ifndef ST_LOG_H
#define ST_LOG_H

#include "base/array.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/map.h"

#include <string.h>

/* An offset into a log's strings; 0 is the empty string. */
typedef uint32_t st_string;

/* These three are the rows of the trace format, and have no padding. */
typedef struct {
    int64_t step;
    int64_t time;    /* nanoseconds since the epoch */
    uint64_t stream; /* 0 on the host */
    uint32_t kind, flags, phase;
    int32_t micro_batch;
    int32_t ordinal; /* of a point or an event in its step; -1 for a replay's point that has no twin */
    int32_t parent;  /* the ordinal of the event around this one, or -1 */
    st_string name, module, file, code, detail, error;
    int32_t line;
    uint32_t first_value, value_count;
    uint32_t reserved;
} st_entry;

typedef struct {
    st_summary summary;
    double sample; /* the only element, or the one at the position where an event went non-finite */
    uint64_t storage;
    int64_t offset;
    st_string name, dtype;
    uint32_t layout; /* where the shape and strides start in the log's layouts */
    int32_t item;
    uint16_t role, flags, item_size, dimensions;
} st_value;

typedef struct {
    st_digest digest;
    uint64_t size, offset;
    st_string file; /* holds the bytes at `offset`; empty if the log's own bytes do */
    uint32_t reserved;
} st_blob;

/* A zeroed log is empty. */
typedef struct {
    ST_ARRAY(st_entry) entries;
    ST_ARRAY(st_value) values;
    ST_ARRAY(st_blob) blobs;
    ST_ARRAY(char) strings;
    ST_ARRAY(int64_t) layouts;
    ST_ARRAY(char) bytes;
    st_map string_index, layout_index, blob_index;
    bool exhausted; /* memory ran out, so something is missing */
} st_log;

#define ST_EACH_ENTRY(entry, log) \
    for (const st_entry *(entry) = (log)->entries.items; \
         (entry) && (entry) < (log)->entries.items + (log)->entries.count; (entry)++)

#define ST_EACH_VALUE(value, log, entry) \
    for (const st_value *(value) = (entry)->value_count ? (log)->values.items + (entry)->first_value : NULL; \
         (value) && (value) < (log)->values.items + (entry)->first_value + (entry)->value_count; (value)++)

void st_log_free(st_log *log);

/* Empties it, but keeps its memory for use again. */
void st_log_clear(st_log *log);

/* Building. A value joins the last entry. Pointers into the log last until the next addition. */
st_string st_log_intern(st_log *log, const char *text);
void st_log_add_entry(st_log *log, st_entry entry);
void st_log_add_value(st_log *log, st_value value, const int64_t *layout);
void st_log_add_text(st_log *log, uint16_t role, const char *name, const char *text);
void st_log_add_number(st_log *log, uint16_t role, const char *name, int64_t number);
void st_log_add_blob(st_log *log, st_blob blob);
void st_log_add_bytes(st_log *log, st_digest digest, const void *bytes, size_t size);

/* Copies an entry with its values and whatever bytes `from` has of them. */
void st_log_copy_entry(st_log *log, const st_log *from, const st_entry *entry);
void st_log_copy_all(st_log *log, const st_log *from);

/* These check the limits of base/bounds.h, and a log's references and shapes. Their messages continue
 * "FILE is damaged: ". Nothing is written that fails them. */
bool st_check_table_sizes(uint64_t entries, uint64_t bytes, st_error *error);
bool st_log_check(const st_log *log, st_error *error);

/* Checks tables that came from outside, and indexes the blobs. */
bool st_log_adopt(st_log *log, st_error *error);

/* NULL if the log lacks those bytes. */
const st_blob *st_log_blob(const st_log *log, st_digest digest);

static inline const char *st_log_text(const st_log *log, st_string string)
{
    return string ? log->strings.items + string : "";
}

static inline bool st_log_same_text(const st_log *log, st_string own, const st_log *other, st_string theirs)
{
    return strcmp(st_log_text(log, own), st_log_text(other, theirs)) == 0;
}

static inline size_t st_log_index(const st_log *log, const st_entry *entry)
{
    return (size_t)(entry - log->entries.items);
}

static inline bool st_entry_is_point(const st_entry *entry)
{
    return entry->kind >= STEPTRACE_ORIGIN && entry->kind <= STEPTRACE_UPDATE;
}

static inline bool st_entry_is_traffic(const st_entry *entry)
{
    return entry->kind >= STEPTRACE_GROUP && entry->kind <= STEPTRACE_COMPLETED;
}

static inline bool st_entry_is_event(const st_entry *entry)
{
    return entry->kind >= STEPTRACE_OPERATOR && entry->kind < STEPTRACE_GRADIENTS;
}

/* An event that does the job's work, and is not part of another. These are counted and followed. */
static inline bool st_entry_is_work(const st_entry *entry)
{
    return st_entry_is_event(entry) && entry->parent < 0 && entry->kind != STEPTRACE_HOST &&
           entry->kind != STEPTRACE_UNSEEN;
}

static inline bool st_entry_is_nested(const st_entry *entry)
{
    return st_entry_is_event(entry) && entry->parent >= 0;
}

/* Callers of cuBLAS try one way and then another as a matter of routine. */
static inline bool st_status_invites_retry(const char *status)
{
    return strstr(status, "NOT_SUPPORTED") || strstr(status, "ALLOC_FAILED");
}

#endif
