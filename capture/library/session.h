/* The library's state in one rank. */
#ifndef ST_SESSION_H
#define ST_SESSION_H

#include "capture/library/cadence.h"
#include "capture/library/slots.h"
#include "capture/library/spool.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    pthread_mutex_t lock; /* guards all the rest but `mode` */
    atomic_int mode;      /* STEPTRACE_OFF before attaching and after stopping */
    int64_t step, step_began;
    int32_t points, events; /* in this step */
    char *event_steps;
    st_spool spool;
    struct steptrace_entry *queued; /* the oldest that waits for the device */
    ST_ARRAY(void *) streams;       /* in the order of their first use */

    /* Set on attaching, and read without the lock. */
    char *directory;
    bool is_native, has_ring;
    atomic_bool blocking; /* a replay that waits for each event's work; see flights.h */
    bool careful;         /* a replay of a step that may not end */
    int fill;

    /* A native trainer's place in its step. */
    atomic_uint phase;
    atomic_int micro_batch;

    /* Recording. */
    st_link link;
    st_cadence cadence;
    int64_t snapshot_step;
    int64_t slot_steps[ST_SLOTS]; /* of the snapshot that each holds */
    uint64_t non_finite_state;
    atomic_bool weights_change_early; /* so their copies cannot overlap the step */

    /* Replay. */
    st_log plan;
    size_t cursor, point_count;
    int64_t last_step;
    int32_t expected; /* the ordinal of the point that steptrace_expect found last, or -1 */
    bool following;   /* the job is at the plan's cursor */
    bool may_jump, jumped, host_events, trail;
} st_session;

extern st_session st_the_session;

typedef struct {
    int saved_errno;
} st_guard;

st_guard st_session_lock(void);
void st_session_unlock(const st_guard *guard);

/* Holds the lock and keeps errno until the end of the enclosing block. */
#define ST_LOCKED st_guard guard __attribute__((cleanup(st_session_unlock), unused)) = st_session_lock()

/* Counts from 1. Takes the lock. */
uint64_t st_session_stream_number(void *stream);

/* The rest need the lock. Each warning is printed once. */
enum st_warning {
    ST_WARN_BUDGET,
    ST_WARN_TORN,
    ST_WARN_WAITING,
    ST_WARN_RING
};
void st_session_warn(enum st_warning warning, const char *format, ...) ST_PRINTF(2);
void st_session_stop(const char *reason);
void st_session_append(const st_log *log);
void st_session_end_step(void);

#endif
