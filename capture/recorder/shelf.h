/* A rank's snapshots on disk, with each tensor stored once. */
#ifndef ST_SHELF_H
#define ST_SHELF_H

#include "capture/protocol.h"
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
    bool shares_little; /* so a stream refers to no earlier file, which it would keep alive */

    /* The snapshot that is on its way. Its size is the most that it will take, and its sources stay. */
    st_shelved incoming;
    st_log log;
    uint64_t streamed; /* bytes that the rank has written into its file */
} st_shelf;

/* A rank offers a tensor that its slot has no room for. True if an earlier file has it. Otherwise it counts
 * as incoming, and the rank may write it once the stream is extended. */
bool st_shelf_offer(st_shelf *shelf, const st_store *store, const st_rank *rank, int64_t step,
                    st_digest digest, uint64_t size);
bool st_shelf_extend_stream(st_shelf *shelf, const st_store *store, const st_rank *rank, uint64_t size,
                            st_error *error);

/* Makes the snapshot in a slot the incoming one. Then write, refuse or discard it. */
bool st_shelf_receive(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot,
                      uint64_t frame_offset, st_error *error);
bool st_shelf_write(st_shelf *shelf, const st_store *store, const st_rank *rank, int slot, st_error *error);
void st_shelf_refuse(st_shelf *shelf, const st_store *store, const st_rank *rank);
void st_shelf_discard(st_shelf *shelf, const st_store *store, const st_rank *rank);

/* NULL if there is none of this step. */
st_shelved *st_shelf_find(const st_shelf *shelf, int64_t step);

/* Deletes a snapshot that has no users. */
void st_shelf_remove(st_shelf *shelf, const st_store *store, const st_rank *rank, size_t index);

/* Whether a snapshot of this size may be written. */
bool st_disk_has_room(const st_store *store, uint64_t size);

void st_shelf_free(st_shelf *shelf);

#endif
