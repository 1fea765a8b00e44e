/* Finding the buffers of an event from the addresses that it is given. */
#include "capture/library/entry.h"
#include "capture/library/probe.h"

#include <string.h>

/* Smaller numbers are sizes and flags, and the driver need not be asked about them. */
static const uintptr_t lowest_device_address = 1ULL << 32;

static bool find_buffer(uintptr_t address, st_region *region)
{
    size_t size = 0;
    if (st_regions_find(address, region))
        return true;
    *region = (st_region){.source = ST_ALLOCATION, .on_device = true};
    if (address < lowest_device_address || !st_device_find_allocation(address, &region->start, &size))
        return false;
    region->end = region->used = region->start + size;
    region->storage = region->start | 1ULL << 60;
    return true;
}

static void add_region(struct steptrace_entry *entry, const st_region *region, uint32_t role)
{
    struct steptrace_view view = {
        .size = sizeof view,
        .role = role,
        .flags = STEPTRACE_SCANNED | (region->on_device ? STEPTRACE_ON_DEVICE : 0) |
                 (region->source == ST_REGISTERED ? 0 : STEPTRACE_GUESSED),
        .item_size = region->dtype[0] ? region->item_size : 1,
        .dimensions = 1,
        .item = -1,
        .data = (void *)region->start,
        .storage = region->storage,
    };
    int64_t layout[] = {(int64_t)((region->used - region->start) / view.item_size), 1};
    st_entry_add(entry, region->name, region->dtype[0] ? region->dtype : "bytes", &view, layout);
}

static bool only_reads(const struct steptrace_entry *entry, uint64_t storage)
{
    bool reads = false;
    for (size_t i = 0; i < entry->log.values.count; i++) {
        const st_value *value = &entry->log.values.items[i];
        if (value->storage == storage && value->flags & STEPTRACE_IN_PLACE)
            return false;
        reads |= value->storage == storage;
    }
    return reads;
}

/* Inside another event, the state before a kernel is that event's reads, or the kernel before. */
bool steptrace_private_scan(struct steptrace_entry *entry, const char *label, uintptr_t word)
{
    st_region region;
    if (!entry || !find_buffer(word, &region))
        return false;
    for (size_t i = 0; i < entry->touched.count; i++)
        if (entry->touched.items[i].storage == region.storage)
            return true;
    struct steptrace_entry *outer = entry->outer;
    if (outer && (st_entry_row(outer)->kind == STEPTRACE_LIBRARY || region.source == ST_ALLOCATION ||
                  only_reads(outer, region.storage)))
        return true;
    if (!region.name[0])
        snprintf(region.name, sizeof region.name, "%s", label);
    entry->log.exhausted |= !ST_PUSH(entry->touched, region);
    if (!outer)
        add_region(entry, &region, STEPTRACE_READ);
    return true;
}

void st_scan_add_writes(struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->touched.count && !(st_entry_row(entry)->flags & STEPTRACE_FAULTED); i++)
        add_region(entry, &entry->touched.items[i], STEPTRACE_WRITE);
}

static void add_operand(struct steptrace_entry *entry, const char *label, uint32_t role, const char *dtype,
                        const st_tensor *tensor, const st_region *region)
{
    size_t offset = (uintptr_t)tensor->data - region->start;
    struct steptrace_view view = {
        .size = sizeof view,
        .role = role,
        .flags = region->on_device ? STEPTRACE_ON_DEVICE : 0,
        .item_size = (uint32_t)tensor->item_size,
        .dimensions = (uint32_t)tensor->dimensions,
        .item = -1,
        .data = tensor->data,
        .storage = region->storage,
        .offset = (int64_t)(offset / tensor->item_size),
    };
    st_entry_add(entry, region->name[0] ? region->name : label, dtype, &view, tensor->layout);
}

/* A range may cover several buffers of one flat allocation, as when all gradients are cleared at once. */
static bool add_range(struct steptrace_entry *entry, const char *label, uint32_t role, uintptr_t start,
                      uintptr_t end)
{
    st_region region;
    for (uintptr_t stop; start < end; start = stop) {
        if (!find_buffer(start, &region))
            return false;
        stop = region.end < end ? region.end : end;
        uintptr_t next = st_regions_next_start(start);
        stop = next < stop ? next : stop;
        bool typed = region.dtype[0] && (start - region.start) % region.item_size == 0 &&
                     (stop - start) % region.item_size == 0;
        size_t item_size = typed ? region.item_size : 1;
        st_tensor part = {(void *)start, item_size, 1, (int64_t[]){(int64_t)((stop - start) / item_size), 1}};
        add_operand(entry, label, role, typed ? region.dtype : "bytes", &part, &region);
    }
    return true;
}

bool steptrace_private_operand(struct steptrace_entry *entry, const char *label, uint32_t role,
                               const char *dtype, const st_tensor *tensor)
{
    if (!entry || (entry->outer && role == STEPTRACE_READ))
        return true;
    for (size_t i = 0; i < 2 * tensor->dimensions; i++)
        if (tensor->layout[i] < 0)
            return false;
    uintptr_t start = (uintptr_t)tensor->data;
    uintptr_t end = start + st_tensor_extent(tensor);
    if (!dtype || end == start)
        return add_range(entry, label, role, start, end);
    /* Digesting memory that is not there would cause the very fault that is being looked for. */
    st_region region;
    st_region further;
    if (!find_buffer(start, &region))
        return false;
    for (uintptr_t valid = region.end; valid < end; valid = further.end)
        if (!find_buffer(valid, &further))
            return false;
    add_operand(entry, label, role, dtype, tensor, &region);
    return true;
}

/* A kernel's digest covers the whole of a block that its operator has just taken, so leftovers would make
 * equal replays differ. The operator may use the block on another stream. */
static void clear_inside_operator(uintptr_t start, size_t size)
{
    const struct steptrace_entry *around = st_entry_innermost();
    if (!around || !st_the_session.blocking || st_device_is_capturing(around->stream))
        return;
    st_device_fill((void *)start, 0, size, around->stream);
    st_device_wait(around->stream);
}

void steptrace_private_block(uintptr_t start, size_t size)
{
    clear_inside_operator(start, size);
    st_regions_add((st_region){
        .start = start, .end = start + size, .used = start + size, .source = ST_BLOCK, .on_device = true});
}

void steptrace_private_freed(uintptr_t start, size_t size)
{
    st_regions_forget(start, start + size);
}

size_t steptrace_private_blocks(uint64_t (*ranges)[2], size_t capacity)
{
    return st_regions_list(ST_BLOCK, ranges, capacity);
}
