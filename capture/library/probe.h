/* What the library offers the probe. These are exported, but are no part of the API: the two are always
 * installed together. */
#ifndef ST_LIBRARY_PROBE_H
#define ST_LIBRARY_PROBE_H

#include "base/tensor.h"
#include "capture/protocol.h"
#include "steptrace.h"

#include <stdbool.h>

enum st_probe_wish {
    ST_PROBE_EVENTS = 1,
    ST_PROBE_BLOCKING = 2, /* wait for each launch */
    ST_PROBE_RING = 4,
};
uint32_t steptrace_private_wishes(void);
bool steptrace_private_is_native(void);

/* Begins an event at the place of the event around it, or else of the calling line. */
struct steptrace_entry *steptrace_private_begin(uint32_t kind, const char *name, void *stream);
void steptrace_private_describe(struct steptrace_entry *entry, const char *detail);
bool steptrace_private_is_nested(const struct steptrace_entry *entry);

/* Offers a word of a kernel's arguments. True if it points into a buffer, which is then digested around the
 * kernel, unless the event around this one tells as much. */
bool steptrace_private_scan(struct steptrace_entry *entry, const char *label, uintptr_t word);

/* Adds an operand whose layout is known, unless it is not all in valid memory. Without a `dtype` the layout
 * is in bytes, and the buffer's own type is used. */
bool steptrace_private_operand(struct steptrace_entry *entry, const char *label, uint32_t role,
                               const char *dtype, const st_tensor *tensor);

void steptrace_private_block(uintptr_t start, size_t size);
void steptrace_private_freed(uintptr_t start, size_t size);
size_t steptrace_private_blocks(uint64_t (*ranges)[2], size_t capacity);

/* Puts a launch in the ring. Returns the word, in pinned memory, that is to get `launch->sequence` once it
 * has run, or NULL. `name_slot` starts as 0, and caches where the ring holds the name. */
uint32_t *steptrace_private_ring(st_ring_launch *launch, void *stream, const char *name, uint32_t *name_slot);

#endif
