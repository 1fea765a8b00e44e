/* A rank's snapshots on disk: storing each tensor once, and thinning out to stay within a budget. */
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
    ST_ARRAY(st_shelved) snapshots;
    ST_ARRAY(st_shared_blob) blobs; /* the large ones of the newest snapshot */
    st_map blob_index;
    uint64_t size;
} st_shelf;

typedef struct {
    uint64_t bytes;
    size_t count;
} st_shelf_limits;

/* Writes the snapshot staged in a slot, and thins out older ones. */
bool st_shelf_add(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot,
                  uint64_t frame_offset, st_shelf_limits limits, int64_t first_anomaly, st_error *error);

/* The snapshot that is least missed, or ST_NONE if all must stay. */
size_t st_shelf_choose_victim(const st_shelf *shelf, int64_t first_anomaly);

void st_shelf_free(st_shelf *shelf);

#endif
