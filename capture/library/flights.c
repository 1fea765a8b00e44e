#include "capture/library/flights.h"

#include "base/files.h"
#include "capture/library/background.h"
#include "capture/library/session.h"
#include "device/device.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    POLL_MICROSECONDS = 1000,
    AWAIT_POLL_MICROSECONDS = 200,
    MOST_PATIENCE = ST_SECOND,
    LEAST_PATIENCE = ST_SECOND / 64,
};

typedef struct {
    const void *owner;
    st_batch *marker; /* an empty batch */
    size_t count;
    int64_t tickets[];
} flight;

static st_session *const session = &st_the_session;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before the session's */
static pthread_cond_t added = PTHREAD_COND_INITIALIZER;
static ST_ARRAY(flight *) flights;
static size_t holds;
static bool suspended; /* this replay blocks, but not at present */

/* The functions up to `watch` need the lock. */

static void resume_if_idle(void)
{
    if (suspended && !holds && !flights.count) {
        suspended = false;
        session->blocking = true;
    }
}

static void land(flight *each, const char *error)
{
    for (size_t i = 0; i < each->count; i++)
        steptrace_complete(each->tickets[i], NULL, error);
    st_batch_free(each->marker);
    free(each);
}

/* With an `error`, the flights of `owner` end even if they are not over. */
static void sweep(const void *owner, const char *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < flights.count; i++) {
        flight *each = flights.items[i];
        if (st_batch_has_arrived(each->marker))
            land(each, NULL);
        else if (error && each->owner == owner)
            land(each, error);
        else
            flights.items[kept++] = each;
    }
    flights.count = kept;
    resume_if_idle();
}

static void *watch(void *unused)
{
    for (;; usleep(POLL_MICROSECONDS)) {
        pthread_mutex_lock(&lock);
        while (!flights.count)
            pthread_cond_wait(&added, &lock);
        sweep(NULL, NULL);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

void steptrace_private_abandon(const void *owner, const char *error)
{
    if (session->mode == STEPTRACE_OFF) /* a forked child may have inherited the lock */
        return;
    pthread_mutex_lock(&lock);
    sweep(owner, error);
    pthread_mutex_unlock(&lock);
}

void st_flights_sweep(void)
{
    steptrace_private_abandon(NULL, NULL);
}

static bool add_flight(flight *each)
{
    static bool watching;
    pthread_mutex_lock(&lock);
    watching = watching || st_run_in_background(watch);
    bool is_added = watching && ST_PUSH(flights, each);
    pthread_cond_signal(&added);
    pthread_mutex_unlock(&lock);
    return is_added;
}

bool steptrace_private_follow(const void *owner, void *stream, const int64_t *tickets, size_t count)
{
    if (session->mode == STEPTRACE_OFF)
        return true;
    flight *each = st_device_is_capturing(stream) ? NULL : malloc(sizeof *each + count * sizeof *tickets);
    if (!each)
        return false;
    *each = (flight){owner, st_batch_launch(NULL, 0, stream), count};
    if (count)
        memcpy(each->tickets, tickets, count * sizeof *tickets);
    if (each->marker && add_flight(each))
        return true;
    st_batch_free(each->marker);
    free(each);
    return false;
}

void steptrace_private_hold(void *stream)
{
    /* The first marker loads a module and pins memory, which may wait for kernels that are running. */
    static atomic_bool is_warm;
    if (!is_warm && session->mode != STEPTRACE_OFF)
        is_warm = steptrace_private_follow(NULL, stream, NULL, 0);
    pthread_mutex_lock(&lock);
    holds++;
    suspended |= session->blocking;
    session->blocking = false;
    pthread_mutex_unlock(&lock);
}

void steptrace_private_release(void)
{
    pthread_mutex_lock(&lock);
    holds--;
    resume_if_idle();
    pthread_mutex_unlock(&lock);
}

static bool is_worth_awaiting(void)
{
    pthread_mutex_lock(&lock);
    bool is_alive = suspended && flights.count && !st_batch_fault(flights.items[0]->marker);
    if (is_alive)
        sweep(NULL, NULL);
    is_alive = is_alive && flights.count;
    pthread_mutex_unlock(&lock);
    return is_alive;
}

/* A job whose calls cross does so in every step, so each wait in vain halves the next. */
void steptrace_private_await(void)
{
    static _Atomic int64_t patience = MOST_PATIENCE;
    for (int64_t deadline = st_steady_time() + patience; is_worth_awaiting();
         usleep(AWAIT_POLL_MICROSECONDS)) {
        if (st_steady_time() > deadline) {
            patience = patience > LEAST_PATIENCE ? patience / 2 : LEAST_PATIENCE;
            return;
        }
    }
}
