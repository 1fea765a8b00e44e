/* Data flow in a replay's log: who wrote the memory that a value refers to, and what it is called. */
#ifndef ST_FLOW_H
#define ST_FLOW_H

#include "base/log.h"

typedef struct {
    const st_log *log;
    size_t *owners;   /* by value: its entry */
    size_t *writes;   /* by value: the latest write to its storage in an earlier entry */
    size_t *siblings; /* by value: the write, or the point's value, before it on its storage */
    st_map named;     /* by storage: the last value of a point */
} st_flow;

void st_flow_init(st_flow *flow, const st_log *log);
void st_flow_free(st_flow *flow);

static inline size_t st_flow_index(const st_flow *flow, const st_value *value)
{
    return (size_t)(value - flow->log->values.items);
}

static inline const st_entry *st_flow_owner(const st_flow *flow, const st_value *value)
{
    return &flow->log->entries.items[flow->owners[st_flow_index(flow, value)]];
}

/* The writes that may show in `value`, latest first: pass NULL and then the one before. Ends with
 * one that covers it. */
const st_value *st_flow_next_write(const st_flow *flow, const st_value *value, const st_value *previous);

/* The same, even past one that covers it. */
const st_value *st_flow_write_before(const st_flow *flow, const st_value *value, const st_value *previous);

#define ST_EACH_WRITE(write, flow, value) \
    for (const st_value *(write) = NULL; ((write) = st_flow_next_write(flow, value, write));)

/* The write with which pieces that lie side by side have replaced all of `value`, or NULL. Those before it do
 * not show, as in a bucket of gradients that is filled anew in each step. */
const st_value *st_flow_last_piece(const st_flow *flow, const st_value *value);

/* The value of a point that best names this memory: state first, then a batch, then any variable.
 * With `as_batch`, only a loader's batch or a model's input. NULL if there is none. */
const st_value *st_flow_name(const st_flow *flow, const st_value *value, bool as_batch);

/* The batch that a value's largest inputs lead back to, or NULL. */
const st_value *st_flow_batch_source(const st_flow *flow, const st_value *value);

/* Whether a kernel's read is only what its output held before: fresh memory, which it then wrote. */
bool st_flow_is_leftover(const st_flow *flow, const st_value *read);

/* Whether an event hands data from outside to the job, rather than computing it. */
bool st_flow_brings_in_data(const st_log *log, const st_entry *entry);

/* By entry: `root` and all that its reads depend on. The caller frees it. */
bool *st_flow_slice(const st_flow *flow, const st_entry *root);

/* Whether a later entry of the slice reads one of an event's buffers with no write in between. */
bool st_flow_is_read_later(const st_flow *flow, const st_entry *event, const bool *slice);

/* In an operator over lists, whether a read can affect a write. */
static inline bool st_flow_feeds(const st_value *read, const st_value *write)
{
    return read->role == STEPTRACE_READ && (read->item < 0 || write->item < 0 || read->item == write->item);
}

#endif
