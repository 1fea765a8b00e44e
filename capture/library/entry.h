/* An entry while it is built, and while its digests are on their way from a device. */
#ifndef ST_ENTRY_H
#define ST_ENTRY_H

#include "base/value.h"
#include "capture/library/regions.h"
#include "capture/library/session.h"
#include "device/device.h"

/* A value on a device. */
typedef struct {
    size_t value;
    st_batch *batch; /* NULL until it is launched, and again once its summary is in */
    size_t item;
    bool overlaps; /* its copy into the slot runs beside the job's work */
} st_awaited;

struct steptrace_entry {
    st_log log;            /* of this entry alone */
    ST_ARRAY(void *) data; /* where each value lives in the job */
    st_slot *slot;
    int64_t began;
    uint64_t kept; /* bytes of inputs */
    int mode;

    void *stream;
    ST_ARRAY(st_awaited) awaited;
    size_t launched; /* of those */
    ST_ARRAY(st_batch *) batches;
    ST_ARRAY(st_region) touched; /* to be digested at the commit, as what a kernel may have written */

    struct steptrace_entry *outer; /* the event around this one */
    struct steptrace_entry *next;  /* in the queue */
};

/* The role of a value that could not be digested, or need not be logged. */
enum {
    ST_DROPPED = 0
};

static inline st_entry *st_entry_row(struct steptrace_entry *entry)
{
    return &entry->log.entries.items[0];
}

static inline st_tensor st_entry_tensor(const struct steptrace_entry *entry, const st_value *value)
{
    st_tensor tensor = st_value_tensor(&entry->log, value);
    tensor.data = entry->data.items[value - entry->log.values.items];
    return tensor;
}

/* entry.c */

/* The event that this thread has started and not committed, or NULL. */
struct steptrace_entry *st_entry_innermost(void);

/* Logs an entry that has all its summaries, and frees it. Needs the lock. */
void st_entry_publish(struct steptrace_entry *entry);
void st_entry_free(struct steptrace_entry *entry);

/* values.c */

/* steptrace_add, for a view whose storage is already in the regions' terms. */
void st_entry_add(struct steptrace_entry *entry, const char *name, const char *dtype,
                  const struct steptrace_view *view, const int64_t *layout);

/* Summarises a value from a tensor on the host, and keeps its bytes if they are wanted. */
void st_entry_measure(struct steptrace_entry *entry, st_value *value, const st_tensor *tensor);

/* A snapshot that the recorder has refused needs no warning from here. */
void st_entry_give_up_snapshot(struct steptrace_entry *entry, bool was_refused);
bool st_entry_wants_bytes(struct steptrace_entry *entry, const st_value *value, uint64_t size);
bool st_entry_is_in_spool(const struct steptrace_entry *entry, st_digest digest);

/* operands.c */

/* Adds what makes a failure or a non-finite number understandable. The operands must still be live. */
void st_operands_explain(struct steptrace_entry *entry);
bool st_operand_may_be_indices(const st_log *log, const st_value *value, const st_tensor *tensor);

/* Removes dropped values, and the writes of scanned buffers that did not change. */
void st_operands_prune(st_log *log);

/* scan.c */

void st_scan_add_writes(struct steptrace_entry *entry);

#endif
