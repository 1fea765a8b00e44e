#include "capture/recorder/watchdog.h"

#include "base/layout.h"
#include "capture/recorder/launches.h"
#include "capture/recorder/taker.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Compiling, and waiting for ranks that are still loading, may leave nothing to see for long. */
static const double start_up_patience = 4;

static const double looks_per_timeout = 8;
static const double longest_between_looks = 5;

static double seconds_now(void)
{
    return (double)st_steady_time() / ST_SECOND;
}

/* Ranks die within moments of each other, and the recorder may be writing a snapshot for much longer. */
static void *await_end(void *argument)
{
    st_client *client = argument;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = client->socket, .events = POLLRDHUP}, 1, -1));
    client->ended_at = st_wall_time();
    return NULL;
}

void st_watchdog_admit(st_watchdog *watchdog, st_client *client, int vitals)
{
    struct stat status;
    const st_vitals *shared = fstat(vitals, &status) == 0 && status.st_size == sizeof *shared
                                  ? mmap(NULL, sizeof *shared, PROT_READ, MAP_SHARED, vitals, 0)
                                  : MAP_FAILED;
    if (shared == MAP_FAILED)
        return;
    client->vitals = shared;
    client->has_mourner = pthread_create(&client->mourner, NULL, await_end, client) == 0;
    watchdog->progressed_at = seconds_now();
    st_pauses_note_life(&client->pauses, watchdog->progressed_at, true);
    if (watchdog->kill_on_hang) /* while the launcher still has its parent */
        st_family_update(&watchdog->family);
    st_family_adopt(&watchdog->family, client->process);
}

static void discard_evidence(st_watchdog *watchdog, st_client *client)
{
    st_taker_discard(client, watchdog->store);
    if (client->has_launches) {
        st_path name;
        st_rank_file_name(name, &client->rank, ST_LAUNCHES_FILE);
        st_file_remove(watchdog->store, name);
    }
    if (watchdog->stalled)
        st_file_remove(watchdog->store, ST_STALL_FILE);
    client->has_launches = watchdog->stalled = false;
}

/* Whether the rank has shown life since the last call. */
static bool observe(st_watchdog *watchdog, st_client *client, double now)
{
    if (!client->vitals)
        return false;
    uint64_t moves = client->vitals->moves;
    uint64_t arrivals = client->vitals->arrivals;
    bool has_moved = moves != client->moves || client->vitals->stopped;
    if (!has_moved && arrivals == client->arrivals)
        return false;
    client->moves = moves;
    client->arrivals = arrivals;
    st_pauses_note_life(&client->pauses, now, client->vitals->step == 0);
    if (has_moved)
        discard_evidence(watchdog, client);
    return true;
}

static bool observe_all(st_watchdog *watchdog, const st_clients *clients, double now)
{
    bool alive = clients->count == 0;
    for (size_t i = 0; i < clients->count; i++)
        alive |= observe(watchdog, clients->items[i], now) || !clients->items[i]->vitals;
    return alive;
}

static bool is_starting(const st_clients *clients)
{
    for (size_t i = 0; i < clients->count; i++)
        if (clients->items[i]->vitals && clients->items[i]->vitals->step > 0)
            return false;
    return true;
}

/* Recorders that share the trace's directory show each other their ranks' progress by touching one file.
 * Its time is only compared with its earlier self, since the nodes' clocks may differ. */
static bool exchange_progress(st_watchdog *watchdog, bool announce)
{
    st_path path;
    struct stat status;
    st_store_shared_path(path, watchdog->store, ST_PROGRESS_FILE);
    int file = open(path, O_WRONLY | O_CLOEXEC | (announce ? O_CREAT : 0), 0600); /* refreshes NFS's cache */
    if (file < 0)
        return false;
    if (announce)
        futimens(file, NULL);
    int64_t before = watchdog->announcement;
    if (fstat(file, &status) == 0)
        watchdog->announcement = status.st_mtim.tv_sec * ST_SECOND + status.st_mtim.tv_nsec;
    close(file);
    return watchdog->announcement != before;
}

/* Looking through /proc costs milliseconds, so it is done only once the ranks are silent. */
static void look_for_progress(st_watchdog *watchdog, bool alive, bool starting, double now)
{
    double interval = fmin(watchdog->hang_timeout / looks_per_timeout, longest_between_looks);
    if (alive) {
        st_activity_forget(&watchdog->activity);
        watchdog->looked_at = now;
    } else if (now - watchdog->looked_at >= interval) {
        watchdog->looked_at = now;
        st_family_update(&watchdog->family);
        alive = st_activity_seen(&watchdog->activity, &watchdog->family, starting, now);
        if (exchange_progress(watchdog, false))
            watchdog->progressed_at = now;
    }
    if (alive)
        watchdog->progressed_at = now;
    if (alive && now - watchdog->announced_at >= interval) {
        watchdog->announced_at = now;
        exchange_progress(watchdog, true);
    }
}

static bool save_ring(const st_watchdog *watchdog, st_client *client, st_error *error)
{
    client->has_launches = client->ring != NULL;
    return !client->ring || st_ring_save(client->ring, watchdog->store, &client->rank, error);
}

static bool save_evidence(const st_watchdog *watchdog, const st_clients *clients, st_error *error)
{
    bool saved = true;
    for (size_t i = 0; i < clients->count; i++)
        st_taker_start(clients->items[i]);
    for (size_t i = 0; i < clients->count; i++) {
        saved &= st_taker_collect(clients->items[i], watchdog->store, true, error);
        saved &= save_ring(watchdog, clients->items[i], error);
    }
    return saved;
}

static bool mark_as_hung(st_watchdog *watchdog, double silence, st_error *error)
{
    st_log stall = {0};
    st_log_add_entry(&stall, (st_entry){.kind = STEPTRACE_STALL, .time = st_wall_time()});
    bool marked = st_file_write(watchdog->store, ST_STALL_FILE, &stall, NULL, true, error);
    st_log_free(&stall);
    watchdog->stalled = true;
    dprintf(STDERR_FILENO, "steptrace: no progress for %g s, so the job counts as hung.%s\n", silence,
            watchdog->kill_on_hang ? " Ending it." : "");
    if (watchdog->kill_on_hang)
        st_family_kill(&watchdog->family);
    return marked;
}

static bool watch_for_hang(st_watchdog *watchdog, const st_clients *clients, bool alive, st_error *error)
{
    double now = seconds_now();
    bool starting = is_starting(clients);
    double timeout = watchdog->hang_timeout * (starting ? start_up_patience : 1);
    look_for_progress(watchdog, alive, starting, now);
    if (watchdog->stalled || watchdog->looked_at - watchdog->progressed_at <= timeout)
        return true;
    bool saved = save_evidence(watchdog, clients, error);
    if (!observe_all(watchdog, clients, seconds_now()))
        return mark_as_hung(watchdog, timeout, error) && saved;
    watchdog->progressed_at = seconds_now();
    return saved;
}

static bool watch_rank(const st_watchdog *watchdog, st_client *client, double now, st_error *error)
{
    bool saved = st_taker_collect(client, watchdog->store, false, error);
    if (!client->vitals || client->taker || (client->has_stacks && client->vitals->ending) ||
        !st_pauses_want_stacks(&client->pauses, now))
        return saved;
    st_taker_start(client);
    return save_ring(watchdog, client, error) && saved;
}

bool st_watchdog_tick(st_watchdog *watchdog, const st_clients *clients, bool is_idle, st_error *error)
{
    double now = seconds_now();
    bool alive = observe_all(watchdog, clients, now);
    bool saved = true;
    /* A rank may be waiting for its slot, and a hang's last snapshots must be on disk before a kill. */
    if (watchdog->hang_timeout > 0 && clients->count)
        saved = watch_for_hang(watchdog, clients, alive || !is_idle, error);
    if (watchdog->stalled &&
        watchdog->kill_on_hang) /* a dying rank's empty stacks would replace the evidence */
        return saved;
    for (size_t i = 0; i < clients->count; i++)
        saved &= watch_rank(watchdog, clients->items[i], now, error);
    return saved;
}

static bool note_end(const st_watchdog *watchdog, const st_client *client, st_error *error)
{
    st_log end = {0};
    st_path name;
    st_log_add_entry(&end, (st_entry){.kind = STEPTRACE_EXIT, .time = client->ended_at});
    st_rank_file_name(name, &client->rank, ST_ENDED_FILE);
    bool noted = st_file_write(watchdog->store, name, &end, NULL, false, error);
    st_log_free(&end);
    return noted;
}

bool st_watchdog_dismiss(st_watchdog *watchdog, st_client *client, st_error *error)
{
    client->has_mourner = client->has_mourner && shutdown(client->socket, SHUT_RDWR) == 0 &&
                          pthread_join(client->mourner, NULL) == 0;
    if (observe(watchdog, client, seconds_now()))
        watchdog->progressed_at = seconds_now();
    bool saved = st_taker_collect(client, watchdog->store, true, error);
    saved &= save_ring(watchdog, client, error);
    if (client->vitals)
        munmap((void *)client->vitals, sizeof *client->vitals);
    return (!client->has_mourner || note_end(watchdog, client, error)) && saved;
}

void st_watchdog_finish(const st_watchdog *watchdog)
{
    st_path path;
    st_store_shared_path(path, watchdog->store, ST_PROGRESS_FILE);
    unlink(path);
}
