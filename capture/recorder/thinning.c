/* Ranks take snapshots at strides that are powers of two, each at its own. Where a recorder cannot tell what
 * another rank has, it keeps a ladder: for every power of two, the last two multiples. Whatever the other's
 * stride is, its recent snapshots are among those, and the ladder grows by one each time the job doubles. */
#include "capture/recorder/thinning.h"

#include "base/layout.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A step is replayed from the snapshot before it, so snapshots are kept in pairs. */
enum {
    PAIR = 2
};

typedef enum {
    SHARED,
    UNSHARED,
    UNKNOWN
} sharing;

typedef struct {
    const st_attempt *attempt;
    const st_shelf *shelf;
    int64_t anomaly_elsewhere; /* or -1 */
    bool keeps_ladder;
} choice;

st_shelf *st_attempt_join(st_attempt *attempt, int64_t rank)
{
    st_shelf *shelf = st_allocate(1, sizeof *shelf);
    ST_ADD(attempt->shelves, shelf);
    attempt->ranks = rank < attempt->ranks ? attempt->ranks : rank + 1;
    return shelf;
}

static bool sees_all_ranks(const st_attempt *attempt)
{
    return (int64_t)attempt->shelves.count >= attempt->ranks;
}

static void attempt_directory(st_path path, const st_attempt *attempt, const st_store *store)
{
    st_path_set(path, "%s/" ST_ATTEMPT_DIRECTORY, store->root, attempt->number);
}

/* Nodes number their attempts differently, so theirs is one directory for all attempts. */
static void anomaly_directory(st_path path, const st_attempt *attempt, const st_store *store)
{
    if (store->node[0])
        st_store_shared_path(path, store, ST_ANOMALIES_DIRECTORY);
    else
        attempt_directory(path, attempt, store);
}

void st_attempt_note_anomaly(st_attempt *attempt, const st_store *store, int64_t step)
{
    if (step < 0 || st_numbers_contain(&attempt->anomalies, step))
        return;
    ST_ADD(attempt->anomalies, step);
    st_path directory;
    st_path path;
    anomaly_directory(directory, attempt, store);
    if (sees_all_ranks(attempt) || !st_path_set(path, "%s/" ST_ANOMALY_FILE, directory, step))
        return;
    mkdir(directory, 0700);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600); /* which renews its time */
    if (file >= 0)
        close(file);
}

static time_t time_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_mtime : 0;
}

static int64_t find_anomaly_elsewhere(const st_attempt *attempt, const st_store *store)
{
    if (sees_all_ranks(attempt))
        return -1;
    st_path directory;
    st_path path;
    st_numbers steps = {0};
    attempt_directory(path, attempt, store);
    time_t began = store->node[0] ? time_of(path) : 0;
    anomaly_directory(directory, attempt, store);
    st_list_numbered(directory, ST_ANOMALY_FILE, &steps);
    int64_t first = -1;
    for (size_t i = 0; first < 0 && i < steps.count; i++)
        if (st_path_set(path, "%s/" ST_ANOMALY_FILE, directory, steps.items[i]) && time_of(path) >= began)
            first = steps.items[i];
    free(steps.items);
    return first;
}

/* A rank that is behind, or whose snapshot still waits for the disk, may yet get this step. */
static sharing sharing_of(const st_attempt *attempt, int64_t step)
{
    sharing found = sees_all_ranks(attempt) ? SHARED : UNKNOWN;
    for (size_t i = 0; i < attempt->shelves.count; i++) {
        const st_shelf *other = attempt->shelves.items[i];
        if (other->snapshots.count == 0 || other->snapshots.items[other->snapshots.count - 1].step < step)
            found = UNKNOWN;
        else if (!st_shelf_find(other, step))
            return UNSHARED;
    }
    return found;
}

static int64_t roundness(int64_t step)
{
    return step & -step;
}

/* Marks what a replay of the steps around `horizon` may need. */
static void mark_needed(const choice *self, int64_t horizon, bool *needed)
{
    int own = 0;
    int shared = 0;
    int64_t roundest[PAIR] = {0}; /* of the later rungs, in falling order */
    for (size_t i = self->shelf->snapshots.count; i-- > 0 && shared < PAIR;) {
        int64_t step = self->shelf->snapshots.items[i].step;
        if (step > horizon)
            continue;
        sharing state = sharing_of(self->attempt, step);
        bool is_rung = self->keeps_ladder && state == UNKNOWN && roundness(step) > roundest[1];
        needed[i] |= own++ < PAIR || state == SHARED || is_rung;
        shared += state == SHARED;
        if (is_rung) {
            roundest[1] = roundness(step) < roundest[0] ? roundness(step) : roundest[0];
            roundest[0] = roundness(step) < roundest[0] ? roundest[0] : roundness(step);
        }
    }
}

/* The snapshot that is least missed, or ST_NONE if all must stay. */
static size_t choose_victim(const choice *self)
{
    const st_shelved *all = self->shelf->snapshots.items;
    size_t count = self->shelf->snapshots.count;
    bool *needed = st_allocate(count, sizeof *needed);
    mark_needed(self, INT64_MAX, needed);
    mark_needed(self, self->anomaly_elsewhere, needed);
    for (size_t i = 0; i < self->attempt->anomalies.count; i++)
        mark_needed(self, self->attempt->anomalies.items[i], needed);
    size_t victim = ST_NONE;
    double lowest = 0;
    for (size_t i = 0; i < count; i++) {
        if (needed[i] || all[i].step == 0 || all[i].users)
            continue;
        /* The older a snapshot is, the rounder its step must be. */
        double worth = (double)roundness(all[i].step) / (double)(all[count - 1].step - all[i].step);
        if (victim == ST_NONE || worth <= lowest) {
            victim = i;
            lowest = worth;
        }
    }
    free(needed);
    return victim;
}

static bool is_over(const st_shelf *shelf, st_shelf_limits limits)
{
    return shelf->snapshots.count && (shelf->size > limits.bytes || shelf->snapshots.count > limits.count);
}

void st_thin_out(const st_attempt *attempt, st_shelf *shelf, const st_store *store, const st_rank *rank,
                 st_shelf_limits limits)
{
    if (!is_over(shelf, limits))
        return;
    choice self = {attempt, shelf, find_anomaly_elsewhere(attempt, store), true};
    size_t victim;
    while (is_over(shelf, limits) && (victim = choose_victim(&self)) != ST_NONE)
        st_shelf_remove(shelf, store, rank, victim);
    /* The ladder may pass the budget, but must not keep new snapshots off a disk that is nearly full. */
    self.keeps_ladder = false;
    while (is_over(shelf, limits) &&
           !st_disk_has_room(store, shelf->snapshots.items[shelf->snapshots.count - 1].size) &&
           (victim = choose_victim(&self)) != ST_NONE)
        st_shelf_remove(shelf, store, rank, victim);
}

void st_attempt_free(st_attempt *attempt)
{
    for (size_t i = 0; i < attempt->shelves.count; i++) {
        st_shelf_free(attempt->shelves.items[i]);
        free(attempt->shelves.items[i]);
    }
    free(attempt->shelves.items);
    free(attempt->anomalies.items);
}
