#include "capture/library/queue.h"

#include "base/crashes.h"
#include "base/files.h"
#include "capture/library/background.h"
#include "capture/library/flights.h"
#include "capture/library/remote.h"

#include <signal.h>
#include <unistd.h>

enum {
    POLL_MICROSECONDS = 1000,
    LINGER_POLLS = 2000,
    RECORDING_PATIENCE_SECONDS = 10, /* a job that is exiting must not hang in us */
    REPLAY_PATIENCE_SECONDS = 600,
};

static st_session *const session = &st_the_session;
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER; /* taken before the session's lock */
static pthread_cond_t pushed = PTHREAD_COND_INITIALIZER;
static struct steptrace_entry *last;

static struct steptrace_entry *first(void)
{
    ST_LOCKED;
    return session->queued;
}

static bool flush(void)
{
    bool any = false;
    for (struct steptrace_entry *entry; (entry = first()) && !st_remote_outstanding(entry); any = true) {
        st_remote_collect(entry); /* checking a snapshot takes long, so the job must not wait for the lock */
        ST_LOCKED;
        struct steptrace_entry *next = entry->next;
        st_entry_publish(entry);
        __atomic_store_n(&session->queued, next, __ATOMIC_RELEASE);
    }
    return any;
}

static void *watch(void *unused)
{
    for (;; usleep(POLL_MICROSECONDS)) {
        {
            ST_LOCKED;
            while (!session->queued)
                pthread_cond_wait(&pushed, &session->lock);
        }
        pthread_mutex_lock(&flushing);
        flush();
        pthread_mutex_unlock(&flushing);
    }
    return unused;
}

/* The device goes on for a while after the host has crashed, and what it delivers is the crashing step's. */
static void linger(int number, siginfo_t *cause, void *context)
{
    (void)context;
    for (int i = 0; i < LINGER_POLLS && session->mode != STEPTRACE_OFF &&
                    __atomic_load_n(&session->queued, __ATOMIC_ACQUIRE);
         i++)
        nanosleep(&(struct timespec){.tv_nsec = POLL_MICROSECONDS * 1000}, NULL);
    if (cause->si_code <= 0) /* a fault comes back by itself, as it was */
        raise(number);
}

static bool start_watching(void)
{
    bool started = st_run_in_background(watch);
    if (started)
        st_catch_crashes(&(struct sigaction){
            .sa_sigaction = linger, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER});
    return started;
}

void st_queue_push(struct steptrace_entry *entry)
{
    static bool watching;
    if (!session->queued && entry->batches.count == 0) {
        st_entry_publish(entry);
        return;
    }
    *(session->queued ? &last->next : &session->queued) = entry;
    last = entry;
    if (!watching && !(watching = start_watching()))
        st_session_stop("cannot start a thread");
    pthread_cond_signal(&pushed);
}

static void abandon(void)
{
    ST_LOCKED;
    if (session->queued)
        session->step = st_entry_row(session->queued)->step;
    for (struct steptrace_entry *entry; (entry = session->queued);) {
        session->queued = entry->next;
        st_entry_row(entry)->step = session->step;
        if (st_entry_row(entry)->kind < STEPTRACE_ORIGIN && !st_remote_outstanding(entry))
            st_entry_publish(entry);
        else
            st_entry_free(entry);
    }
}

const char *st_queue_drain(void)
{
    int seconds = session->mode == STEPTRACE_REPLAY ? REPLAY_PATIENCE_SECONDS : RECORDING_PATIENCE_SECONDS;
    const char *fault = NULL;
    pthread_mutex_lock(&flushing);
    for (int64_t moved = st_steady_time(); first() && !fault; usleep(POLL_MICROSECONDS)) {
        const st_batch *batch = st_remote_outstanding(first());
        fault = batch ? st_batch_fault(batch) : NULL;
        if (flush())
            moved = st_steady_time();
        else if (st_steady_time() - moved > (int64_t)seconds * ST_SECOND)
            break;
    }
    abandon();
    pthread_mutex_unlock(&flushing);
    st_flights_sweep();
    return fault;
}
