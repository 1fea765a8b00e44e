/* The rank's link to the recorder, and the shared memory in which snapshots are staged for it. */
#ifndef ST_SLOTS_H
#define ST_SLOTS_H

#include "base/log.h"
#include "capture/protocol.h"

typedef struct {
    int file;
    char *memory;
    size_t capacity, used;
    bool staging; /* with an entry; the device may be copying into it */
    bool busy;    /* with the recorder */
    bool pinned;
    uint64_t pinned_in; /* the context */
} st_slot;

typedef struct {
    int socket;
    st_slot slots[ST_SLOTS];
} st_link;

bool st_link_open(st_link *link, const char *run, int64_t attempt, int64_t rank);
void st_link_close(st_link *link);

/* Never blocks. False when the recorder is gone or is not listening. */
bool st_link_send(st_link *link, st_message message, int file);

/* Marks the slots that the recorder has given back as free. Never blocks. */
void st_link_collect_replies(st_link *link);

/* An empty slot, or NULL if the recorder frees none within the time. */
st_slot *st_link_take_slot(st_link *link, int milliseconds);

/* Room for `size` more bytes, or NULL if the machine has none to spare. Moves slot->memory. */
char *st_slot_reserve(st_slot *slot, size_t size);

bool st_slot_pin(st_slot *slot);

bool st_link_submit(st_link *link, st_slot *slot, const st_log *snapshot, int64_t first_anomaly);

#endif
