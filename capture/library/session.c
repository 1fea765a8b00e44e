#include "capture/library/session.h"
#include "capture/library/background.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/process.h"
#include "base/secrets.h"
#include "base/steps.h"
#include "capture/library/collectives.h"
#include "capture/library/launch.h"
#include "capture/library/limits.h"
#include "capture/library/plan.h"
#include "capture/library/probe.h"
#include "capture/library/pulse.h"
#include "capture/library/trouble.h"
#include "capture/library/vitals.h"
#include "capture/library/watch.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

st_session st_the_session = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .spool = {.directory = -1, .file = -1},
    .link = {.socket = -1},
    .snapshot_step = -1,
    .expected = -1,
    .fill = -1,
};

static st_session *const session = &st_the_session;

st_guard st_session_lock(void)
{
    st_guard guard = {errno};
    pthread_mutex_lock(&session->lock);
    return guard;
}

void st_session_unlock(const st_guard *guard)
{
    pthread_mutex_unlock(&session->lock);
    errno = guard->saved_errno;
}

void st_session_warn(enum st_warning warning, const char *format, ...)
{
    static unsigned given;
    if (given & 1U << warning)
        return;
    given |= 1U << warning;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    st_trouble_print(text);
}

void st_session_stop(const char *reason)
{
    st_spool *spool = &session->spool;
    st_log gap = {0};
    st_entry entry = {.kind = STEPTRACE_GAP, .step = session->step, .time = st_wall_time()};
    entry.error = st_log_intern_concealed(&gap, reason);
    st_log_add_entry(&gap, entry);
    /* In a file of its own, since the present one may end in half a frame. That one's descriptor may be the
     * only one to be had. */
    if (spool->directory >= 0 && spool->file >= 0) {
        close(spool->file);
        spool->file = -1;
    }
    if ((spool->directory >= 0 && !st_spool_start_file(spool, session->step)) ||
        !st_spool_append(spool, &gap))
        st_gap_mark(spool->directory, ".", ST_GAP_RECORDS, session->step);
    st_spool_close(spool);
    st_log_free(&gap);
    st_trouble_warn("recording stopped at step %" PRId64 ": %s. The job goes on.", session->step, reason);
    if (session->mode == STEPTRACE_REPLAY)
        _exit(125); /* it would otherwise train on to the job's end */
    st_vitals_note_stop();
    session->mode = STEPTRACE_OFF;
}

static void stop_for_errno(const char *action)
{
    char reason[256];
    snprintf(reason, sizeof reason, "cannot %s (%s)", action, strerror(errno));
    st_session_stop(reason);
}

void steptrace_stop(const char *reason)
{
    ST_LOCKED;
    if (session->mode != STEPTRACE_OFF)
        st_session_stop(reason);
}

static void start_next_file(int64_t step)
{
    if (st_spool_start_file(&session->spool, step))
        st_link_send(&session->link, (st_message){.kind = ST_SPOOL_CLOSED}, -1);
    else
        stop_for_errno("add a file to the trace");
}

void st_session_append(const st_log *log)
{
    if (session->mode == STEPTRACE_OFF)
        return;
    bool is_recording = session->mode == STEPTRACE_RECORD;
    if (is_recording && !st_limits_pay_for(log)) {
        st_session_stop("the disk budget is used up, and nothing more could give way");
        return;
    }
    if (!st_spool_append(&session->spool, log)) {
        stop_for_errno("write to the trace");
        return;
    }
    const st_entry *entry = log->entries.items;
    st_vitals_note_append(entry);
    if (is_recording && st_limits_end_spool(entry))
        start_next_file(entry->step + (entry->kind == STEPTRACE_UPDATE));
}

static void note_lag(void)
{
    for (size_t i = 0; i < ST_SLOTS; i++) {
        if (session->link.slots[i].busy)
            st_link_collect_replies(&session->link);
        if (session->link.slots[i].busy)
            st_cadence_note_lag(&session->cadence, session->step - session->slot_steps[i]);
    }
}

void st_session_end_step(void)
{
    int64_t now = st_steady_time();
    st_cadence_note_step(&session->cadence, session->step, (double)(now - session->step_began) / ST_SECOND);
    session->step_began = now;
    if (session->mode == STEPTRACE_RECORD)
        st_limits_end_step();
    session->step++;
    session->points = session->events = 0;
    st_trouble_look_around();
    note_lag();
}

uint64_t st_session_stream_number(void *stream)
{
    ST_LOCKED;
    stream = stream == (void *)1 ? NULL : stream; /* both name CUDA's legacy default stream */
    for (size_t i = 0; i < session->streams.count; i++)
        if (session->streams.items[i] == stream)
            return i + 1;
    return ST_PUSH(session->streams, stream) ? session->streams.count : 0;
}

int steptrace_mode(void)
{
    if (getenv(ST_ENV_OWNER))
        return session->mode;
    if (getenv(ST_ENV_PLAN) && getenv(ST_ENV_LOG))
        return STEPTRACE_REPLAY;
    return getenv(ST_ENV_TRACE) && getenv(ST_ENV_RUN) ? STEPTRACE_RECORD : STEPTRACE_OFF;
}

/* A forked worker must not log, nor keep the rank's lock and socket open after the rank is dead. */
static void leave_in_child(void)
{
    session->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    session->mode = STEPTRACE_OFF;
    st_vitals_leave();
    st_spool_close(&session->spool);
    for (size_t i = 0; i < ST_SLOTS; i++) /* a child must not call the driver */
        session->link.slots[i].pinned = session->link.slots[i].staging = false;
    st_link_close(&session->link);
}

static void start_recording(const char *const *argv, const char *directory)
{
    session->mode = STEPTRACE_RECORD;
    session->cadence.every = st_environment_count(ST_ENV_SNAPSHOT_EVERY, 0);
    session->cadence.budget = (double)st_environment_count(ST_ENV_OVERHEAD_BUDGET, 0) / 1e6;
    session->has_ring = st_environment_count(ST_ENV_RING, 0);
    int64_t rank = st_own_task().index < 0 ? 0 : st_own_task().index;
    st_hold_standard_streams();
    if (!st_spool_claim(&session->spool, getenv(ST_ENV_TRACE), rank)) {
        stop_for_errno("write to the trace");
        return;
    }
    if (st_limits_open(getenv(ST_ENV_RUN)) && st_trouble_has_descriptors() &&
        st_link_open(&session->link, getenv(ST_ENV_RUN), session->spool.attempt, rank))
        st_vitals_open(&session->link, directory);
    st_log launch = {0};
    st_describe_launch(&launch, argv, directory);
    st_session_append(&launch);
    st_log_free(&launch);
    if (session->mode != STEPTRACE_OFF && !st_trouble_has_descriptors())
        st_session_stop("the limit of open files is so low that the job may need them all");
}

static void start_replay(void)
{
    /* The first process to get here is the rank. */
    if (!st_spool_open_single(&session->spool, getenv(ST_ENV_LOG)))
        return;
    session->mode = STEPTRACE_REPLAY;
    int (*isolated)(void) = NULL;
    *(void **)&isolated = dlsym(RTLD_DEFAULT, "steptrace_isolated");
    st_error error = {0};
    if (!isolated || !isolated())
        st_session_stop("this process is not isolated from your files, so it may not run");
    else if (!st_plan_load(session, &error) || !st_watch_load(&error))
        st_session_stop(error.text);
    session->blocking = !st_environment_count(ST_ENV_ON_STREAM, 0);
    session->fill = (int)st_environment_count(ST_ENV_FILL, -1);
    st_pulse_open();
}

static int attach(const char *const *argv, const char *directory)
{
    ST_LOCKED;
    int mode = steptrace_mode();
    if (mode == STEPTRACE_OFF || getenv(ST_ENV_OWNER))
        return mode;
    setenv(ST_ENV_OWNER, "1", 1);
    st_secrets_learn();
    st_use_free_cores(st_limits_local_ranks());
    pthread_atfork(NULL, NULL, leave_in_child);
    const char *event_steps = getenv(ST_ENV_EVENTS);
    session->event_steps = event_steps ? strdup(event_steps) : NULL;
    session->directory = directory ? strdup(directory) : NULL;
    session->step_began = st_steady_time();
    if (mode == STEPTRACE_RECORD)
        start_recording(argv, directory);
    else
        start_replay();
    return session->mode;
}

int steptrace_attach(const char *const *argv, const char *directory)
{
    int mode = attach(argv, directory);
    st_groups_declare();
    return mode;
}

int64_t steptrace_step(void)
{
    ST_LOCKED;
    return session->step;
}

uint32_t steptrace_wanted(void)
{
    if (session->mode == STEPTRACE_OFF)
        return 0;
    ST_LOCKED;
    uint32_t wishes = STEPTRACE_WANT_POINTS;
    if (session->event_steps && st_steps_contain(session->event_steps, session->step))
        wishes |= STEPTRACE_WANT_EVENTS;
    if (session->mode == STEPTRACE_REPLAY)
        return st_plan_wishes(session, wishes);
    if (session->snapshot_step != session->step &&
        (st_cadence_is_due(&session->cadence, session->step) || st_limits_snapshot_is_asked_for()))
        wishes |= STEPTRACE_WANT_SNAPSHOT;
    return wishes;
}

uint32_t steptrace_private_wishes(void)
{
    if (session->mode == STEPTRACE_OFF)
        return 0;
    uint32_t wishes = session->has_ring ? ST_PROBE_RING : 0;
    if (session->event_steps && steptrace_wanted() & STEPTRACE_WANT_EVENTS)
        wishes |= ST_PROBE_EVENTS | (session->blocking ? ST_PROBE_BLOCKING : 0);
    return wishes;
}

bool steptrace_private_is_native(void)
{
    return session->is_native;
}

int steptrace_fill(void)
{
    return session->fill;
}

void steptrace_use_threads(void (*parallel)(void (*)(void *), void *, unsigned, unsigned), unsigned count)
{
    st_digest_use_threads(parallel, count);
}
