/* Ranks take snapshots at strides that are powers of two, each at its own. Where a recorder cannot tell what
 * another rank has, it keeps a ladder: for every power of two, the last two multiples. Whatever the other's
 * stride is, its recent snapshots are among those, and the ladder grows by one each time the job doubles. */
#include "capture/recorder/thinning.h"

#include "base/layout.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A step is replayed from the snapshot before it, so snapshots are kept in pairs. */
enum {
    PAIR = 2,
    MOST_REQUESTED = 8
};

typedef enum {
    SHARED,
    UNSHARED,
    UNKNOWN
} sharing;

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

void st_attempt_note_request(st_attempt *attempt, int64_t step)
{
    st_numbers *steps = &attempt->requested;
    if (!st_numbers_contain(steps, step))
        ST_ADD(*steps, step);
    if (steps->count > MOST_REQUESTED)
        memmove(steps->items, steps->items + 1, --steps->count * sizeof step);
}

void st_attempt_note_anomaly(st_attempt *attempt, const st_store *store, st_anomaly kind, int64_t step)
{
    while (attempt->anomalies.count < ST_ANOMALIES)
        ST_ADD(attempt->anomalies, -1);
    int64_t *earliest = &attempt->anomalies.items[kind];
    if (step < 0 || (*earliest >= 0 && *earliest <= step))
        return;
    *earliest = step;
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

int64_t st_anomaly_elsewhere(const st_attempt *attempt, const st_store *store)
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

int64_t st_replay_start(const st_attempt *attempt, const st_shelf *shelf, int64_t step, bool with_runner_up)
{
    int wanted = with_runner_up ? PAIR : 1;
    int shared = 0;
    int possible = 0;
    int64_t start = 0;
    for (size_t i = shelf->snapshots.count; i-- > 0 && possible < wanted + 1 && shared < wanted;) {
        int64_t own = shelf->snapshots.items[i].step;
        sharing state = own > step ? UNSHARED : sharing_of(attempt, own);
        start = state == UNSHARED ? start : own;
        shared += state == SHARED;
        possible += state != UNSHARED;
    }
    return start;
}

static void promote(st_grade *grade, st_grade least)
{
    *grade = *grade < least ? least : *grade;
}

/* Grades what a replay of the steps around `horizon` may need. The one that it needs most gets `best`. */
static void grade_around(const st_attempt *attempt, const st_shelf *shelf, int64_t horizon, st_grade best,
                         st_grade *grades)
{
    int own = 0;
    int shared = 0;
    size_t most_needed = ST_NONE;
    int64_t roundest[PAIR] = {0}; /* of the later rungs, in falling order */
    for (size_t i = shelf->snapshots.count; i-- > 0 && shared < PAIR;) {
        int64_t step = shelf->snapshots.items[i].step;
        if (step > horizon)
            continue;
        sharing state = sharing_of(attempt, step);
        bool is_rung = state == UNKNOWN && roundness(step) > roundest[1];
        if (own == 0 || (state == SHARED && shared == 0 && step > 0))
            most_needed = i;
        promote(&grades[i], own++ < PAIR || state == SHARED ? ST_RUNNER_UP : is_rung ? ST_RUNG : ST_SPARE);
        shared += state == SHARED;
        if (is_rung) {
            roundest[1] = roundness(step) < roundest[0] ? roundness(step) : roundest[0];
            roundest[0] = roundness(step) < roundest[0] ? roundest[0] : roundness(step);
        }
    }
    /* A recorder that is behind knows of an anomaly before the last snapshots ahead of it have arrived. */
    bool is_overtaken = shelf->incoming.step > 0 && shelf->incoming.step <= horizon;
    if (most_needed != ST_NONE)
        promote(&grades[most_needed], is_overtaken ? ST_LATEST : best);
}

/* The caller frees the result. */
static st_grade *grade_all(const st_attempt *attempt, const st_shelf *shelf, const st_store *store)
{
    st_grade *grades = st_allocate(shelf->snapshots.count, sizeof *grades);
    grade_around(attempt, shelf, INT64_MAX, ST_LATEST, grades);
    grade_around(attempt, shelf, st_anomaly_elsewhere(attempt, store), ST_AT_ANOMALY, grades);
    for (size_t i = 0; i < attempt->anomalies.count; i++)
        grade_around(attempt, shelf, attempt->anomalies.items[i], ST_AT_ANOMALY, grades);
    for (size_t i = 0; i < shelf->snapshots.count; i++) {
        int64_t step = shelf->snapshots.items[i].step;
        promote(&grades[i], step == 0                                       ? ST_OF_STEP_0
                            : st_numbers_contain(&attempt->requested, step) ? ST_RUNNER_UP
                                                                            : ST_SPARE);
    }
    return grades;
}

size_t st_choose_victim(const st_attempt *attempt, const st_shelf *shelf, const st_store *store,
                        st_grade highest)
{
    const st_shelved *all = shelf->snapshots.items;
    size_t count = shelf->snapshots.count;
    st_grade *grades = grade_all(attempt, shelf, store);
    size_t victim = ST_NONE;
    double lowest = 0;
    for (size_t i = 0; i < count; i++) {
        if (grades[i] > highest || all[i].users)
            continue;
        /* The older a snapshot is, the rounder its step must be. */
        double age = (double)(all[count - 1].step - all[i].step);
        double worth = age > 0 ? (double)roundness(all[i].step) / age : INFINITY;
        if (victim == ST_NONE || worth <= lowest) {
            victim = i;
            lowest = worth;
        }
    }
    free(grades);
    return victim;
}

uint64_t st_size_above(const st_attempt *attempt, const st_shelf *shelf, const st_store *store,
                       st_grade grade)
{
    st_grade *grades = grade_all(attempt, shelf, store);
    uint64_t size = 0;
    for (size_t i = 0; i < shelf->snapshots.count; i++)
        size += grades[i] > grade ? shelf->snapshots.items[i].size : 0;
    free(grades);
    return size;
}

static bool is_over(const st_shelf *shelf, st_shelf_limits limits)
{
    return shelf->snapshots.count && (shelf->size > limits.bytes || shelf->snapshots.count > limits.count);
}

void st_thin_out(const st_attempt *attempt, st_shelf *shelf, const st_store *store, const st_rank *rank,
                 st_shelf_limits limits)
{
    size_t victim;
    while (is_over(shelf, limits) && (victim = st_choose_victim(attempt, shelf, store, ST_SPARE)) != ST_NONE)
        st_shelf_remove(shelf, store, rank, victim);
    while (is_over(shelf, limits) &&
           !st_disk_has_room(store, shelf->snapshots.items[shelf->snapshots.count - 1].size) &&
           (victim = st_choose_victim(attempt, shelf, store, ST_RUNG)) != ST_NONE)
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
    free(attempt->requested.items);
}
