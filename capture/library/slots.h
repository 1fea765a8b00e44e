/* The rank's link to the recorder, and the shared memory in which snapshots are staged for it. */
#ifndef ST_SLOTS_H
#define ST_SLOTS_H

#include "base/log.h"
#include "capture/protocol.h"

typedef struct {
    int file;
    char *memory;
    size_t capacity, used;
    size_t limit;      /* for its capacity */
    uint64_t overflow; /* the snapshot's bytes that are not in it */
    uint64_t streamed; /* those of them that went into the snapshot's file */
    bool staging;      /* with an entry; the device may be copying into it */
    bool busy;         /* with the recorder */
    bool pinned;
    uint64_t pinned_in; /* the context */
} st_slot;

typedef struct {
    int socket;
    st_slot slots[ST_SLOTS];
    bool fits_one;          /* the memory budget has no room for a second slot */
    uint64_t snapshot_size; /* of the last one */
    st_message answer;      /* the last */
} st_link;

bool st_link_open(st_link *link, const char *run, int64_t attempt, int64_t rank);
void st_link_close(st_link *link);

/* Never blocks. False when the recorder is gone or is not listening. */
bool st_link_send(st_link *link, st_message message, int file);

/* Marks the slots that the recorder has given back as free. Never blocks. */
void st_link_collect_replies(st_link *link);

/* An empty slot, or NULL if the recorder frees none within the time. */
st_slot *st_link_take_slot(st_link *link, int milliseconds);

/* Sends a question, and puts the answer in its place. False if none comes within the time. Needs the
 * session's lock. */
bool st_link_ask(st_link *link, st_message *question, int milliseconds);

/* Frees idle slots until all together take at most `limit`, and settles how many there may be. */
void st_link_keep_within(st_link *link, uint64_t limit);

/* Room for `size` more bytes, or NULL if that would pass the slot's limit. Moves slot->memory. */
char *st_slot_reserve(st_slot *slot, size_t size);
bool st_slot_has_room(const st_slot *slot, size_t before, size_t size);

bool st_slot_pin(st_slot *slot);

bool st_link_submit(st_link *link, st_slot *slot, const st_log *snapshot);

#endif
