/* Which buffer an address lies in: those that a trainer registered, the blocks of PyTorch's allocator, and
 * the device tensors that entries have held. They never overlap; a newer one replaces those in its way. */
#ifndef ST_REGIONS_H
#define ST_REGIONS_H

#include "steptrace.h"

#include <stdbool.h>

typedef enum {
    ST_REGISTERED,
    ST_BLOCK,
    ST_SEEN,
    ST_ALLOCATION, /* the driver's, which is asked for and never kept */
} st_region_source;

typedef struct {
    uintptr_t start, end;
    uintptr_t used; /* the end of what tensors cover: a block's slack holds leftovers */
    uint64_t storage;
    st_region_source source;
    bool on_device;
    uint32_t item_size;
    char dtype[24]; /* empty if it is not known */
    char name[96];
} st_region;

/* Gives it a storage number unless it has one, and returns that. */
uint64_t st_regions_add(st_region region);
void st_regions_forget(uintptr_t start, uintptr_t end);

/* Notes a device tensor, and puts its storage and offset in the regions' terms, so that data can be
 * followed between operators and bare launches. */
void st_regions_learn(struct steptrace_view *view, const char *dtype, const int64_t *layout);

bool st_regions_find(uintptr_t address, st_region *region);

/* Of the first region that starts after the address, or UINTPTR_MAX. */
uintptr_t st_regions_next_start(uintptr_t address);

/* Returns how many there are. */
size_t st_regions_list(st_region_source source, uint64_t (*ranges)[2], size_t capacity);

#endif
