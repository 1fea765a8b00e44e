#include "capture/recorder/shelf.h"

#include "base/frame.h"
#include "base/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Sharing keeps the older file alive, so it is done only where it saves a good part of that file. */
enum {
    SMALLEST_SHARED = 4096,
    SHARED_PART = 8
};

static int compare_step(const void *step, const void *snapshot)
{
    int64_t other = ((const st_shelved *)snapshot)->step;
    return (*(const int64_t *)step > other) - (*(const int64_t *)step < other);
}

st_shelved *st_shelf_find(const st_shelf *shelf, int64_t step)
{
    size_t count = shelf->snapshots.count;
    return count ? bsearch(&step, shelf->snapshots.items, count, sizeof(st_shelved), compare_step) : NULL;
}

static const st_shared_blob *find_blob(const st_shelf *shelf, st_digest digest)
{
    size_t at = st_map_get(&shelf->blob_index, digest.low);
    return at != ST_NONE && st_digest_equal(shelf->blobs.items[at].digest, digest) ? &shelf->blobs.items[at]
                                                                                   : NULL;
}

static void choose_sources(const st_shelf *shelf, const st_log *log, st_numbers *sources)
{
    st_map saved = {0};
    for (size_t i = 0; i < log->blobs.count; i++) {
        const st_shared_blob *old = find_blob(shelf, log->blobs.items[i].digest);
        const st_shelved *holder = old ? st_shelf_find(shelf, old->step) : NULL;
        if (!holder)
            continue;
        size_t before = st_map_get(&saved, (uint64_t)old->step);
        before = before == ST_NONE ? 0 : before;
        size_t after = before + log->blobs.items[i].size;
        st_need(st_map_set(&saved, (uint64_t)old->step, after));
        if (before * SHARED_PART <= holder->size && after * SHARED_PART > holder->size)
            ST_ADD(*sources, old->step);
    }
    st_map_free(&saved);
}

/* Points the log's blobs at the slot or at earlier files, and notes in `next` where each will be. */
static void place_blobs(const st_shelf *shelf, st_log *log, st_shelved *snapshot, st_shelf *next)
{
    choose_sources(shelf, log, &snapshot->sources);
    for (size_t i = 0; i < log->blobs.count; i++) {
        st_blob *blob = &log->blobs.items[i];
        const st_shared_blob *old = find_blob(shelf, blob->digest);
        st_shared_blob place = {blob->digest, snapshot->step, snapshot->size};
        if (old && st_numbers_contain(&snapshot->sources, old->step)) {
            st_path name;
            st_path_set(name, ST_SNAPSHOT_FILE, old->step);
            place = *old;
            blob->file = st_log_intern(log, name);
            blob->offset = old->offset;
        } else {
            blob->file = 0;
            snapshot->size += blob->size;
        }
        if (blob->size >= SMALLEST_SHARED) {
            st_need(st_map_set(&next->blob_index, blob->digest.low, next->blobs.count));
            ST_ADD(next->blobs, place);
        }
    }
    snapshot->size += st_frame_size(log);
}

static void count_users(const st_shelf *shelf, const st_numbers *sources, bool gained)
{
    for (size_t i = 0; i < sources->count; i++) {
        st_shelved *source = st_shelf_find(shelf, sources->items[i]);
        if (source)
            source->users = gained ? source->users + 1 : source->users - 1;
    }
}

void st_shelf_remove(st_shelf *shelf, const st_store *store, const st_rank *rank, size_t index)
{
    st_shelved *victim = &shelf->snapshots.items[index];
    st_path name;
    st_path path;
    st_snapshot_name(name, rank, victim->step);
    if (st_path_set(path, "%s/%s", store->root, name))
        unlink(path);
    shelf->size -= victim->size;
    count_users(shelf, &victim->sources, false);
    free(victim->sources.items);
    memmove(victim, victim + 1, (--shelf->snapshots.count - index) * sizeof *victim);
}

/* The job's own checkpoints are about the size of a snapshot, and must still fit afterwards. */
bool st_disk_has_room(const st_store *store, uint64_t size)
{
    struct statvfs disk;
    return statvfs(store->root, &disk) != 0 || (uint64_t)disk.f_bavail * disk.f_frsize / 3 >= size;
}

static bool has_room(const st_store *store, const st_shelved *snapshot, st_error *error)
{
    return st_disk_has_room(store, snapshot->size) ||
           st_fail(error, "no snapshot at step %" PRId64 ": the disk is nearly full", snapshot->step);
}

static bool shelve(st_shelf *shelf, const st_store *store, const st_rank *rank, st_log *log,
                   const char *bytes, st_error *error)
{
    st_shelved snapshot = {.step = log->entries.items[0].step};
    st_shelf next = {0};
    place_blobs(shelf, log, &snapshot, &next);
    st_path name;
    st_snapshot_name(name, rank, snapshot.step);
    if (!has_room(store, &snapshot, error) || !st_file_write(store, name, log, bytes, false, error)) {
        free(snapshot.sources.items);
        st_shelf_free(&next);
        return false;
    }
    count_users(shelf, &snapshot.sources, true);
    ST_ADD(shelf->snapshots, snapshot);
    shelf->size += snapshot.size;
    free(shelf->blobs.items);
    st_map_free(&shelf->blob_index);
    shelf->blobs = next.blobs;
    shelf->blob_index = next.blob_index;
    return true;
}

bool st_shelf_add(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot,
                  uint64_t frame_offset, st_error *error)
{
    char *bytes = mmap(NULL, frame_offset, PROT_READ, MAP_SHARED, slot, 0);
    if (bytes == MAP_FAILED)
        return st_fail(error, "cannot map a snapshot: %s", strerror(errno));
    st_log log = {0};
    bool added = st_frames_read(slot, frame_offset, &log, error) &&
                 (log.entries.count == 1 || st_fail(error, "a snapshot arrived incomplete")) &&
                 shelve(shelf, store, rank, &log, bytes, error);
    st_log_free(&log);
    munmap(bytes, frame_offset);
    return added;
}

void st_shelf_free(st_shelf *shelf)
{
    for (size_t i = 0; i < shelf->snapshots.count; i++)
        free(shelf->snapshots.items[i].sources.items);
    free(shelf->snapshots.items);
    free(shelf->blobs.items);
    st_map_free(&shelf->blob_index);
}
