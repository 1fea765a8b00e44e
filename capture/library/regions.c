#include "capture/library/regions.h"

#include "base/array.h"
#include "base/tensor.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* PyTorch's allocator calls in with its own lock held, so nothing is called with this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ST_ARRAY(st_region) regions; /* by address */
static uint64_t last_storage = 1ULL << 61;

static size_t first_ending_after(uintptr_t address)
{
    size_t low = 0;
    for (size_t high = regions.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (regions.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static st_region *find(uintptr_t address)
{
    size_t at = first_ending_after(address);
    return at < regions.count && regions.items[at].start <= address ? &regions.items[at] : NULL;
}

/* Puts `region`, or nothing, in the place of those that overlap a range. */
static void replace(uintptr_t start, uintptr_t end, const st_region *region)
{
    if (!ST_RESERVE(regions, 1))
        return;
    size_t first = first_ending_after(start);
    size_t past = first;
    while (past < regions.count && regions.items[past].start < end)
        past++;
    size_t added = region != NULL;
    memmove(regions.items + first + added, regions.items + past, (regions.count - past) * sizeof(st_region));
    regions.count += added - (past - first);
    if (region)
        regions.items[first] = *region;
}

uint64_t st_regions_add(st_region region)
{
    pthread_mutex_lock(&lock);
    region.storage = region.storage ? region.storage : ++last_storage;
    replace(region.start, region.end, &region);
    pthread_mutex_unlock(&lock);
    return region.storage;
}

void st_regions_forget(uintptr_t start, uintptr_t end)
{
    pthread_mutex_lock(&lock);
    replace(start, end, NULL);
    pthread_mutex_unlock(&lock);
}

void st_regions_learn(struct steptrace_view *view, const char *dtype, const int64_t *layout)
{
    uintptr_t data = (uintptr_t)view->data;
    uintptr_t end = data + st_tensor_extent(&(st_tensor){NULL, view->item_size, view->dimensions, layout});
    if (end == data)
        return;
    pthread_mutex_lock(&lock);
    uintptr_t base = data - (uintptr_t)view->offset * view->item_size;
    st_region *known = find(base);
    bool fits = known && end <= known->end && (known->source != ST_SEEN || known->storage == view->storage);
    if (!fits) {
        replace(
            base, end,
            &(st_region){
                .start = base, .end = end, .storage = view->storage, .source = ST_SEEN, .on_device = true});
        known = find(base);
    }
    if (known && known->source != ST_REGISTERED) {
        known->used = known->dtype[0] && known->used > end ? known->used : end;
        known->item_size = view->item_size;
        snprintf(known->dtype, sizeof known->dtype, "%s", dtype);
    }
    if (known) {
        view->storage = known->storage;
        view->offset = (int64_t)((data - known->start) / view->item_size);
    }
    pthread_mutex_unlock(&lock);
}

bool st_regions_find(uintptr_t address, st_region *region)
{
    pthread_mutex_lock(&lock);
    const st_region *known = find(address);
    if (known)
        *region = *known;
    pthread_mutex_unlock(&lock);
    return known != NULL;
}

size_t st_regions_list(st_region_source source, uint64_t (*ranges)[2], size_t capacity)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < regions.count; i++) {
        if (regions.items[i].source != source || count++ >= capacity)
            continue;
        ranges[count - 1][0] = regions.items[i].start;
        ranges[count - 1][1] = regions.items[i].end;
    }
    pthread_mutex_unlock(&lock);
    return count;
}

uintptr_t st_regions_next_start(uintptr_t address)
{
    pthread_mutex_lock(&lock);
    size_t at = first_ending_after(address) + (find(address) != NULL);
    uintptr_t start = at < regions.count ? regions.items[at].start : UINTPTR_MAX;
    pthread_mutex_unlock(&lock);
    return start;
}
