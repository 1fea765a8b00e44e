/* A rank's snapshots on disk, with each tensor stored once. */
#ifndef ST_SHELF_H
#define ST_SHELF_H

#include "store/rank.h"

typedef struct {
    int64_t step;
    uint64_t size;
    st_numbers sources; /* the earlier snapshots that hold some of its tensors */
    size_t users;       /* how many later ones have it as a source */
} st_shelved;

typedef struct {
    st_digest digest;
    int64_t step;
    uint64_t offset;
} st_shared_blob;

typedef struct {
    ST_ARRAY(st_shelved) snapshots; /* in order */
    ST_ARRAY(st_shared_blob) blobs; /* the large ones of the newest snapshot */
    st_map blob_index;
    uint64_t size;
} st_shelf;

/* Writes the snapshot staged in a slot. */
bool st_shelf_add(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot,
                  uint64_t frame_offset, st_error *error);

/* NULL if there is none of this step. */
st_shelved *st_shelf_find(const st_shelf *shelf, int64_t step);

/* Deletes a snapshot that has no users. */
void st_shelf_remove(st_shelf *shelf, const st_store *store, const st_rank *rank, size_t index);

/* Whether a snapshot of this size may be written. */
bool st_disk_has_room(const st_store *store, uint64_t size);

void st_shelf_free(st_shelf *shelf);

#endif
