/* An entry's life: begun, started, committed, and published once its digests are in. */
#include "capture/library/entry.h"

#include "base/files.h"
#include "base/frame.h"
#include "base/secrets.h"
#include "capture/library/breakpoint.h"
#include "capture/library/limits.h"
#include "capture/library/pulse.h"
#include "capture/library/queue.h"
#include "capture/library/remote.h"
#include "capture/library/trouble.h"
#include "capture/library/vitals.h"
#include "capture/library/watch.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    BUDGETED_WAIT_MS = 20,     /* for a slot */
    REQUESTED_WAIT_MS = 60000, /* the same, when the snapshot must not be missed */
    SLICE_MS = 1,
    MOST_SPARE_BYTES = 1 << 20,
};

static st_session *const session = &st_the_session;
static _Thread_local struct steptrace_entry *innermost;
static struct steptrace_entry *spare;

struct steptrace_entry *st_entry_innermost(void)
{
    return innermost;
}

static void destroy(struct steptrace_entry *entry)
{
    st_log_free(&entry->log);
    free(entry->data.items);
    free(entry->awaited.items);
    free(entry->batches.items);
    free(entry->touched.items);
    free(entry);
}

/* Most entries are like the last, so its memory is kept for the next. */
void st_entry_free(struct steptrace_entry *entry)
{
    while (entry->batches.count)
        st_batch_free(entry->batches.items[--entry->batches.count]);
    if (st_frame_size(&entry->log) <= MOST_SPARE_BYTES)
        entry = __atomic_exchange_n(&spare, entry, __ATOMIC_ACQ_REL);
    if (entry)
        destroy(entry);
}

static struct steptrace_entry *allocate_entry(void)
{
    struct steptrace_entry *entry = __atomic_exchange_n(&spare, NULL, __ATOMIC_ACQ_REL);
    if (!entry)
        return calloc(1, sizeof *entry);
    st_log_clear(&entry->log);
    entry->data.count = entry->awaited.count = entry->touched.count = 0;
    *entry = (struct steptrace_entry){.log = entry->log,
                                      .data = entry->data,
                                      .awaited = entry->awaited,
                                      .batches = entry->batches,
                                      .touched = entry->touched};
    return entry;
}

/* The lock is given up between tries, since a slot may be waiting in the queue. */
static void take_slot(struct steptrace_entry *entry)
{
    static bool stalled; /* a recorder that has kept us waiting once is not waited for again */
    bool is_requested = session->cadence.every || st_limits_snapshot_is_asked_for() ||
                        st_cadence_is_pressing(&session->cadence, st_entry_row(entry)->step);
    int64_t wait = is_requested && !stalled ? REQUESTED_WAIT_MS : BUDGETED_WAIT_MS;
    for (int64_t deadline = st_steady_time() + wait * (ST_SECOND / 1000);; usleep(SLICE_MS * 100)) {
        ST_LOCKED;
        session->snapshot_step = session->step;
        entry->slot = st_link_take_slot(&session->link, SLICE_MS);
        if (entry->slot || !st_trouble_check_recorder() || st_steady_time() > deadline)
            break;
    }
    ST_LOCKED;
    stalled = !entry->slot;
    int64_t now = st_steady_time();
    st_cadence_note_wait(&session->cadence, (double)(now - entry->began) / ST_SECOND);
    st_vitals_costs()->snapshots += now - entry->began;
    entry->began = now;
    if (entry->slot)
        entry->slot->limit = st_limits_slot_room(entry->slot);
}

static void number_entry(st_entry *row)
{
    ST_LOCKED;
    row->step = session->step;
    if (st_entry_is_event(row))
        row->ordinal = session->events++;
    else if (st_entry_is_point(row))
        row->ordinal = session->mode == STEPTRACE_REPLAY ? session->expected : session->points++;
    if (session->mode == STEPTRACE_REPLAY && !session->following)
        row->flags |= STEPTRACE_WARM_UP;
}

static struct steptrace_entry *make_entry(const struct steptrace_site *site)
{
    struct steptrace_entry *entry = allocate_entry();
    if (!entry)
        return NULL;
    st_log *log = &entry->log;
    st_entry row = {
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
    row.code = st_log_intern_concealed(log, site->code);
    row.detail = st_log_intern_concealed(log, site->detail);
    number_entry(&row);
    if (innermost && site->kind >= STEPTRACE_KERNEL) {
        entry->outer = innermost;
        row.parent = st_entry_row(innermost)->ordinal;
    }
    st_log_add_entry(log, row);
    if (log->exhausted) {
        st_entry_free(entry);
        return NULL;
    }
    entry->mode = session->mode;
    entry->stream = site->stream;
    entry->began = st_steady_time();
    return entry;
}

/* A job may end without having asked the device how its work went. */
static void settle_before_the_end(uint32_t kind)
{
    const char *fault = st_queue_drain();
    if (!fault || kind != STEPTRACE_EXIT)
        return;
    char message[128];
    snprintf(message, sizeof message, "the GPU reported %s", fault);
    steptrace_commit(make_entry(&(struct steptrace_site){.kind = STEPTRACE_FAILURE, .name = fault}),
                     STEPTRACE_FAULTED, message);
}

/* A step that the replay jumped over may have saved what a later one loads or removes. */
static void show_skipped_checkpoints(void)
{
    ST_LOCKED;
    if (!session->jumped || !getenv(ST_ENV_HIDE_AFTER))
        return;
    char time[32];
    snprintf(time, sizeof time, "%" PRId64, session->plan.entries.items[session->cursor - 1].time);
    setenv(ST_ENV_HIDE_AFTER, time, 1);
}

struct steptrace_entry *steptrace_begin(const struct steptrace_site *site)
{
    if (session->mode == STEPTRACE_OFF || site->size < sizeof *site)
        return NULL;
    int saved_errno = errno;
    if (site->kind == STEPTRACE_FAILURE || site->kind == STEPTRACE_EXIT)
        settle_before_the_end(site->kind);
    if (site->kind <= STEPTRACE_FAILURE || site->kind == STEPTRACE_SNAPSHOT || site->kind == STEPTRACE_TOP) {
        ST_LOCKED;
        st_secrets_learn(); /* the job may have logged in somewhere since */
    }
    struct steptrace_entry *entry = make_entry(site);
    if (entry && entry->mode == STEPTRACE_RECORD && site->kind == STEPTRACE_SNAPSHOT)
        take_slot(entry);
    if (entry && entry->mode == STEPTRACE_REPLAY) {
        if (site->kind == STEPTRACE_SNAPSHOT)
            show_skipped_checkpoints();
        st_breakpoint_pass(site, st_entry_row(entry));
        st_watch_before(entry);
    }
    errno = saved_errno;
    return entry;
}

/* The process may not live to commit the event. Readers drop this copy if it does. */
static void log_as_unfinished(struct steptrace_entry *entry)
{
    st_log copy = {0};
    st_log_copy_entry(&copy, &entry->log, st_entry_row(entry));
    if (!copy.exhausted) {
        copy.entries.items[0].flags |= STEPTRACE_UNFINISHED;
        st_operands_prune(&copy);
        ST_LOCKED;
        st_session_append(&copy);
    }
    st_log_free(&copy);
}

void steptrace_start(struct steptrace_entry *entry)
{
    if (!entry)
        return;
    int saved_errno = errno;
    st_remote_launch(entry);
    if (session->careful && session->blocking) {
        log_as_unfinished(entry);
        st_pulse_beat();
    }
    entry->outer = innermost;
    innermost = entry;
    errno = saved_errno;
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
    bool is_bad = state > session->non_finite_state;
    const bool seen[ST_ANOMALIES] = {[ST_BAD_NUMBER] = anomaly || is_bad, [ST_BAD_STATE] = is_bad};
    for (st_anomaly kind = 0; kind < ST_ANOMALIES; kind++)
        if (seen[kind])
            st_vitals_note_anomaly(kind, row->step);
}

static void submit_snapshot(struct steptrace_entry *entry, bool is_whole)
{
    if (entry->slot && is_whole && !entry->log.exhausted)
        st_link_submit(&session->link, entry->slot, &entry->log);
    if (entry->slot)
        entry->slot->staging = false;
    if (st_entry_row(entry)->step > 0)
        return;
    /* No update precedes step 0, so its start state goes into the records too, as digests. */
    entry->log.blobs.count = 0;
    st_session_append(&entry->log);
}

void st_entry_publish(struct steptrace_entry *entry)
{
    st_entry *row = st_entry_row(entry);
    size_t count = entry->log.values.count;
    st_operands_prune(&entry->log);
    if (st_entry_is_point(row))
        watch_for_anomaly(&entry->log, row);
    if (session->mode == STEPTRACE_RECORD && row->kind == STEPTRACE_SNAPSHOT)
        submit_snapshot(entry, entry->log.values.count == count);
    else
        st_session_append(&entry->log);
    st_entry_free(entry);
}

static void note_cost(const struct steptrace_entry *snapshot)
{
    int64_t duration = st_steady_time() - snapshot->began;
    double time = (double)duration / ST_SECOND;
    st_vitals_costs()->snapshots += duration;
    if (!snapshot->slot) {
        st_cadence_note_miss(&session->cadence, time);
        return;
    }
    st_cadence_note_snapshot(&session->cadence, session->step, time, snapshot->slot->used);
    st_limits_note_snapshot(snapshot->slot);
    session->slot_steps[snapshot->slot - session->link.slots] = session->step;
}

/* True if it ends a replay. */
static bool enqueue(struct steptrace_entry *entry)
{
    ST_LOCKED;
    uint32_t kind = st_entry_row(entry)->kind;
    if (session->mode == STEPTRACE_RECORD && kind == STEPTRACE_SNAPSHOT)
        note_cost(entry);
    else if (session->mode == STEPTRACE_RECORD && !st_entry_is_event(st_entry_row(entry)))
        st_vitals_costs()->records += st_steady_time() - entry->began;
    if (st_entry_is_traffic(st_entry_row(entry))) /* another thread may have ended the step meanwhile */
        st_entry_row(entry)->step = session->step;
    st_vitals_note_commit(st_entry_row(entry));
    st_queue_push(entry);
    if (kind == STEPTRACE_UPDATE)
        st_session_end_step();
    return session->mode == STEPTRACE_REPLAY && session->step > session->last_step;
}

void steptrace_commit(struct steptrace_entry *entry, uint32_t flags, const char *error)
{
    if (!entry)
        return;
    int saved_errno = errno;
    if (innermost == entry)
        innermost = entry->outer;
    st_string message = st_log_intern_concealed(&entry->log, error);
    st_entry_row(entry)->flags |= flags;
    st_entry_row(entry)->error = message;
    st_scan_add_writes(entry);
    st_remote_launch(entry);
    if (st_entry_is_event(st_entry_row(entry)) && !entry->log.exhausted)
        st_operands_explain(entry);
    st_log unseen = {0};
    if (entry->mode == STEPTRACE_REPLAY && !entry->log.exhausted) {
        st_watch_after(entry, &unseen);
        st_pulse_note_commit(st_entry_row(entry)->kind);
    }
    if (enqueue(entry))
        st_queue_drain();
    st_watch_log(&unseen);
    errno = saved_errno;
}
