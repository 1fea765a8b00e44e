/* Building an entry: digesting its values, keeping their bytes, and logging it. */
#include "base/files.h"
#include "base/value.h"
#include "capture/library/session.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_INDEX_BYTES = 16 << 20, /* kept of each integer operand of an operator that failed */
    BUDGETED_WAIT_MS = 20,      /* for a slot */
    REQUESTED_WAIT_MS = 60000,  /* the same, when the user chose the cadence */
};

struct steptrace_entry {
    st_log log;            /* of this entry alone */
    ST_ARRAY(void *) data; /* where each value lives in the job */
    st_slot *slot;
    int64_t began;
    int mode;
};

static st_session *const session = &st_the_session;

static st_entry *row_of(struct steptrace_entry *entry)
{
    return &entry->log.entries.items[0];
}

static void free_entry(struct steptrace_entry *entry)
{
    st_log_free(&entry->log);
    free(entry->data.items);
    free(entry);
}

static void take_slot(struct steptrace_entry *entry)
{
    static bool stalled; /* a recorder that has kept us waiting once is not waited for again */
    bool patient = session->cadence.every && !stalled;
    session->snapshot_step = session->step;
    entry->slot = st_link_take_slot(&session->link, patient ? REQUESTED_WAIT_MS : BUDGETED_WAIT_MS);
    stalled = !entry->slot;
    if (session->link.socket < 0)
        st_session_warn(ST_WARN_RECORDER,
                        "the recorder is gone, so there are no snapshots from step %" PRId64
                        " on. The job and its records go on.",
                        session->step);
}

static void number_entry(st_entry *row)
{
    if (st_entry_is_event(row))
        row->ordinal = session->events++;
    else if (st_entry_is_point(row))
        row->ordinal = session->mode == STEPTRACE_REPLAY ? session->expected : session->points++;
    if (session->mode == STEPTRACE_REPLAY && !session->following)
        row->flags |= STEPTRACE_WARM_UP;
}

struct steptrace_entry *steptrace_begin(const struct steptrace_site *site)
{
    if (session->mode == STEPTRACE_OFF || site->size < sizeof *site)
        return NULL;
    ST_LOCKED;
    struct steptrace_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    st_log *log = &entry->log;
    st_entry row = {
        .step = session->step,
        .time = st_wall_time(),
        .kind = site->kind,
        .phase = site->phase,
        .micro_batch = site->micro_batch,
        .ordinal = -1,
        .parent = -1,
        .line = site->line,
    };
    row.name = st_log_intern(log, site->name);
    row.module = st_log_intern(log, site->module);
    row.file = st_log_intern(log, site->file);
    row.code = st_log_intern(log, site->code);
    row.detail = st_log_intern(log, site->detail);
    number_entry(&row);
    st_log_add_entry(log, row);
    if (log->exhausted) {
        free_entry(entry);
        return NULL;
    }
    entry->mode = session->mode;
    entry->began = st_steady_time();
    if (entry->mode == STEPTRACE_RECORD && site->kind == STEPTRACE_SNAPSHOT)
        take_slot(entry);
    return entry;
}

static void keep_bytes(st_log *log, const st_tensor *tensor, st_digest digest)
{
    st_walk walk;
    st_walk_init(&walk, tensor);
    if (st_log_blob(log, digest))
        return;
    if (!ST_RESERVE(log->bytes, walk.size)) {
        log->exhausted = true;
        return;
    }
    st_walk_gather(&walk, 0, walk.size, log->bytes.items + log->bytes.count);
    st_log_add_blob(log, (st_blob){.digest = digest, .size = walk.size, .offset = log->bytes.count});
    log->bytes.count += walk.size;
}

/* Copies and digests in one pass. */
static st_summary stage(struct steptrace_entry *entry, const st_tensor *tensor, st_number number)
{
    size_t size = st_tensor_count(tensor) * tensor->item_size;
    char *copy = st_slot_reserve(entry->slot, size);
    st_summary summary = st_summarise(tensor, number, copy);
    if (!copy) {
        ST_LOCKED;
        st_session_warn(ST_WARN_MEMORY,
                        "no snapshot at step %" PRId64 ": it does not fit in the memory or "
                        "the file size limit that is left. The job and its records go on.",
                        session->step);
        entry->slot = NULL;
    } else if (!st_log_blob(&entry->log, summary.digest)) {
        st_string file = st_log_intern(&entry->log, ST_SLOT_FILE);
        st_log_add_blob(&entry->log, (st_blob){summary.digest, size, entry->slot->used, file, 0});
        entry->slot->used += size;
    }
    return summary;
}

/* Text is always kept. A replay keeps nothing else, since the recording has it. */
static bool should_keep(const struct steptrace_entry *entry, st_digest digest, bool is_text)
{
    ST_LOCKED;
    if (st_spool_holds(&session->spool, digest))
        return false;
    if (is_text || entry->mode != STEPTRACE_RECORD)
        return is_text;
    if (session->spool.total_size <= session->record_budget)
        return true;
    st_session_warn(ST_WARN_BUDGET,
                    "the disk budget is used up, so steps from %" PRId64 " on keep digests "
                    "but not their inputs. Next time: raise --disk-budget",
                    session->step);
    return false;
}

void steptrace_add(struct steptrace_entry *entry, const char *name, const char *dtype,
                   const struct steptrace_view *view, const int64_t *layout)
{
    if (!entry || view->size < sizeof *view || view->dimensions > STEPTRACE_MAX_DIMENSIONS ||
        view->item_size == 0 ||
        (row_of(entry)->flags & STEPTRACE_WARM_UP && st_entry_is_point(row_of(entry))))
        return;
    int saved_errno = errno;
    st_tensor tensor = {view->data, view->item_size, view->dimensions, layout};
    st_number number = st_number_of(dtype);
    st_value value = {
        .storage = view->storage,
        .offset = view->offset,
        .name = st_log_intern(&entry->log, name),
        .dtype = st_log_intern(&entry->log, dtype),
        .item = view->item,
        .role = (uint16_t)view->role,
        .flags = (uint16_t)view->flags,
        .item_size = (uint16_t)view->item_size,
        .dimensions = (uint16_t)view->dimensions,
    };
    bool store = view->flags & STEPTRACE_STORE;
    value.summary =
        store && entry->slot ? stage(entry, &tensor, number) : st_summarise(&tensor, number, NULL);
    if (number != ST_OPAQUE && st_tensor_count(&tensor) == 1) {
        value.sample = st_number_read(number, view->data);
        value.flags |= STEPTRACE_SAMPLED;
    }
    if (store && row_of(entry)->kind != STEPTRACE_SNAPSHOT &&
        should_keep(entry, value.summary.digest, strcmp(dtype, "text") == 0))
        keep_bytes(&entry->log, &tensor, value.summary.digest);
    st_log_add_value(&entry->log, value, layout);
    entry->log.exhausted |= !ST_PUSH(entry->data, view->data);
    errno = saved_errno;
}

static st_tensor live_tensor(const struct steptrace_entry *entry, const st_value *value)
{
    st_tensor tensor = st_value_tensor(&entry->log, value);
    tensor.data = entry->data.items[value - entry->log.values.items];
    return tensor;
}

static bool was_overwritten(const st_log *log, const st_value *read)
{
    for (size_t i = 0; i < log->values.count; i++)
        if (log->values.items[i].role == STEPTRACE_WRITE && log->values.items[i].storage == read->storage)
            return true;
    return false;
}

/* Keeps the first non-finite element that an event wrote, and its operands' elements at that place. */
static void sample_operands(struct steptrace_entry *entry)
{
    st_log *log = &entry->log;
    const st_value *bad = NULL;
    for (size_t i = 0; i < log->values.count && !bad; i++)
        if (log->values.items[i].role == STEPTRACE_WRITE && st_non_finite(&log->values.items[i].summary))
            bad = &log->values.items[i];
    if (!bad)
        return;
    int64_t place[STEPTRACE_MAX_DIMENSIONS];
    st_tensor output = live_tensor(entry, bad);
    st_tensor_coordinates(&output, bad->summary.first_bad, place);
    for (size_t i = 0; i < log->values.count; i++) {
        st_value *value = &log->values.items[i];
        st_tensor tensor = live_tensor(entry, value);
        st_number number = st_value_number(log, value);
        if (number == ST_OPAQUE || !st_tensor_same_shape(&tensor, &output) ||
            (value != bad && was_overwritten(log, value)))
            continue;
        value->sample = st_number_read(number, st_tensor_at(&tensor, place));
        value->flags |= STEPTRACE_SAMPLED;
    }
}

static void keep_indices(struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->log.values.count; i++) {
        st_value *value = &entry->log.values.items[i];
        st_tensor tensor = live_tensor(entry, value);
        if (st_number_is_integer(st_value_number(&entry->log, value)) &&
            st_tensor_count(&tensor) * tensor.item_size <= MAX_INDEX_BYTES) {
            value->flags |= STEPTRACE_STORE;
            keep_bytes(&entry->log, &tensor, value->summary.digest);
        }
    }
}

/* The recorder keeps the snapshots from before this step. Masks make a state non-finite from the start. */
static void watch_for_anomaly(const st_log *log, const st_entry *row)
{
    uint64_t state = 0;
    bool anomaly = false;
    ST_EACH_VALUE (value, log, row) {
        anomaly |= value->role == STEPTRACE_LOSS && st_non_finite(&value->summary);
        if (value->role == STEPTRACE_WEIGHT || value->role == STEPTRACE_MOMENT)
            state += st_non_finite(&value->summary);
    }
    if (row->kind == STEPTRACE_SNAPSHOT && row->step == 0)
        session->non_finite_state = state;
    if (session->first_anomaly < 0 && (anomaly || state > session->non_finite_state))
        session->first_anomaly = row->step;
}

static void submit_snapshot(struct steptrace_entry *entry)
{
    uint64_t size = entry->slot ? entry->slot->used : 0;
    if (entry->slot && !entry->log.exhausted)
        st_link_submit(&session->link, entry->slot, &entry->log, session->first_anomaly);
    double time = (double)(st_steady_time() - entry->began) / ST_SECOND;
    st_cadence_note_snapshot(&session->cadence, session->step, time, size);
    if (session->step > 0)
        return;
    /* No update precedes step 0, so its start state goes into the records too, as digests. */
    entry->log.blobs.count = 0;
    st_session_append(&entry->log);
}

void steptrace_commit(struct steptrace_entry *entry, uint32_t flags, const char *error)
{
    if (!entry)
        return;
    ST_LOCKED;
    st_string message = st_log_intern(&entry->log, error);
    st_entry *row = row_of(entry);
    row->flags |= flags;
    row->error = message;
    if (st_entry_is_event(row) && !entry->log.exhausted)
        (flags & STEPTRACE_FAILED ? keep_indices : sample_operands)(entry);
    if (st_entry_is_point(row))
        watch_for_anomaly(&entry->log, row);
    if (session->mode == STEPTRACE_RECORD && row->kind == STEPTRACE_SNAPSHOT)
        submit_snapshot(entry);
    else
        st_session_append(&entry->log);
    if (row->kind == STEPTRACE_UPDATE)
        st_session_end_step();
    free_entry(entry);
}
