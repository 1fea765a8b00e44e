#include "capture/recorder/shelf.h"

#include "base/frame.h"
#include "base/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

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

/* NULL unless its holder is still there. */
static const st_shared_blob *find_blob(const st_shelf *shelf, st_digest digest)
{
    size_t at = st_map_get(&shelf->blob_index, digest.low);
    const st_shared_blob *blob = at == ST_NONE ? NULL : &shelf->blobs.items[at];
    return blob && st_digest_equal(blob->digest, digest) && st_shelf_find(shelf, blob->step) ? blob : NULL;
}

static void add_source(st_shelf *shelf, int64_t step)
{
    if (st_numbers_contain(&shelf->incoming.sources, step))
        return;
    ST_ADD(shelf->incoming.sources, step);
    st_shelf_find(shelf, step)->users++;
}

static void release_sources(const st_shelf *shelf, st_shelved *user)
{
    for (size_t i = 0; i < user->sources.count; i++)
        st_shelf_find(shelf, user->sources.items[i])->users--;
    free(user->sources.items);
}

static bool is_in(const st_log *log, const st_blob *blob, const char *file)
{
    return strcmp(st_log_text(log, blob->file), file) == 0;
}

static void choose_sources(st_shelf *shelf)
{
    st_map saved = {0};
    shelf->shares_little = shelf->snapshots.count > 0;
    for (const st_blob *blob = shelf->log.blobs.items; blob < shelf->log.blobs.items + shelf->log.blobs.count;
         blob++) {
        const st_shared_blob *old = find_blob(shelf, blob->digest);
        if (!old)
            continue;
        size_t size = st_map_get(&saved, (uint64_t)old->step);
        size = blob->size + (size == ST_NONE ? 0 : size);
        st_need(st_map_set(&saved, (uint64_t)old->step, size));
        if (size * SHARED_PART <= st_shelf_find(shelf, old->step)->size)
            continue;
        shelf->shares_little = false;
        if (!is_in(&shelf->log, blob, ST_STREAM_FILE))
            add_source(shelf, old->step);
    }
    st_map_free(&saved);
}

/* Points the blobs at the slot, the stream or earlier files. False if one is in none of those. */
static bool place_blobs(st_shelf *shelf)
{
    st_log *log = &shelf->log;
    choose_sources(shelf);
    for (st_blob *blob = log->blobs.items; blob < log->blobs.items + log->blobs.count; blob++) {
        const st_shared_blob *old = find_blob(shelf, blob->digest);
        blob->reserved = is_in(log, blob, ST_STREAM_FILE) ? ST_BLOB_STREAMED : 0;
        if (!blob->reserved && old && st_numbers_contain(&shelf->incoming.sources, old->step)) {
            st_path name;
            st_path_set(name, ST_SNAPSHOT_FILE, old->step);
            blob->file = st_log_intern(log, name);
            blob->offset = old->offset;
        } else if (blob->reserved ? blob->offset + blob->size <= shelf->streamed
                                  : is_in(log, blob, ST_SLOT_FILE)) {
            blob->file = 0;
        } else {
            return false;
        }
    }
    shelf->incoming.size = st_file_bound(log, shelf->streamed);
    return true;
}

/* The written snapshot's blobs are those that the next one may share. */
static void index_blobs(st_shelf *shelf)
{
    st_shelf next = {0};
    uint64_t end = shelf->streamed;
    for (const st_blob *blob = shelf->log.blobs.items; blob < shelf->log.blobs.items + shelf->log.blobs.count;
         blob++) {
        st_shared_blob place = {blob->digest, shelf->incoming.step, blob->offset};
        if (blob->file) {
            place = *find_blob(shelf, blob->digest);
        } else if (!blob->reserved) {
            place.offset = end;
            end += blob->size;
        }
        if (blob->size >= SMALLEST_SHARED) {
            st_need(st_map_set(&next.blob_index, blob->digest.low, next.blobs.count));
            ST_ADD(next.blobs, place);
        }
    }
    free(shelf->blobs.items);
    st_map_free(&shelf->blob_index);
    shelf->blobs = next.blobs;
    shelf->blob_index = next.blob_index;
}

void st_shelf_remove(st_shelf *shelf, const st_store *store, const st_rank *rank, size_t index)
{
    st_shelved *victim = &shelf->snapshots.items[index];
    st_path name;
    st_snapshot_name(name, rank, victim->step);
    st_file_remove(store, name);
    shelf->size -= victim->size;
    release_sources(shelf, victim);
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

static st_source_file source_of(const st_shelf *shelf, const st_rank *rank, int slot)
{
    st_source_file source = {.file = slot, .streamed = shelf->streamed};
    st_rank_file_name(source.stream, rank, ST_STREAM_FILE);
    return source;
}

void st_shelf_discard(st_shelf *shelf, const st_store *store, const st_rank *rank)
{
    st_source_file source = source_of(shelf, rank, -1);
    st_stream_abandon(store, &source);
    release_sources(shelf, &shelf->incoming);
    st_log_free(&shelf->log);
    shelf->incoming = (st_shelved){0};
    shelf->streamed = 0;
}

/* Its sources could not give way for it, so the next one has none. */
void st_shelf_refuse(st_shelf *shelf, const st_store *store, const st_rank *rank)
{
    if (shelf->incoming.sources.count && shelf->incoming.size > shelf->size / SHARED_PART)
        st_map_free(&shelf->blob_index);
    st_shelf_discard(shelf, store, rank);
}

/* The rank may have given up on the one before. */
static void expect(st_shelf *shelf, const st_store *store, const st_rank *rank, int64_t step)
{
    if (shelf->incoming.step != step)
        st_shelf_discard(shelf, store, rank);
    shelf->incoming.step = step;
}

bool st_shelf_offer(st_shelf *shelf, const st_store *store, const st_rank *rank, int64_t step,
                    st_digest digest, uint64_t size)
{
    expect(shelf, store, rank, step);
    const st_shared_blob *old = shelf->shares_little ? NULL : find_blob(shelf, digest);
    if (old)
        add_source(shelf, old->step);
    else
        shelf->incoming.size += size;
    return old != NULL;
}

bool st_shelf_extend_stream(st_shelf *shelf, const st_store *store, const st_rank *rank, uint64_t size,
                            st_error *error)
{
    st_source_file source = source_of(shelf, rank, -1);
    bool extended = has_room(store, &shelf->incoming, error) && st_stream_extend(store, &source, size, error);
    shelf->streamed = source.streamed;
    if (!extended)
        st_shelf_discard(shelf, store, rank);
    return extended;
}

bool st_shelf_receive(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot,
                      uint64_t frame_offset, st_error *error)
{
    st_log log = {0};
    bool is_read = st_frames_read(slot, frame_offset, &log, error);
    if (is_read && log.entries.count == 1)
        expect(shelf, store, rank, log.entries.items[0].step);
    shelf->log = log;
    if (is_read &&
        ((log.entries.count == 1 && place_blobs(shelf)) || st_fail(error, "a snapshot arrived incomplete")))
        return true;
    st_shelf_discard(shelf, store, rank);
    return false;
}

bool st_shelf_write(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot, st_error *error)
{
    st_path name;
    st_snapshot_name(name, rank, shelf->incoming.step);
    st_source_file source = source_of(shelf, rank, slot);
    bool written = (shelf->streamed || has_room(store, &shelf->incoming, error)) &&
                   st_file_write_from(store, name, &shelf->log, &source, false, error);
    if (written) {
        index_blobs(shelf);
        shelf->size += shelf->incoming.size = st_file_size(store, name);
        ST_ADD(shelf->snapshots, shelf->incoming);
        shelf->incoming = (st_shelved){0};
    }
    shelf->streamed = source.streamed;
    st_shelf_discard(shelf, store, rank);
    return written;
}

void st_shelf_free(st_shelf *shelf)
{
    for (size_t i = 0; i < shelf->snapshots.count; i++)
        free(shelf->snapshots.items[i].sources.items);
    free(shelf->snapshots.items);
    free(shelf->blobs.items);
    st_map_free(&shelf->blob_index);
}
