#include "base/map.h"

#include <string.h>

static unsigned mix(const void *key)
{
    uint64_t word;
    memcpy(&word, key, sizeof word);
    return (unsigned)(word * 0x9e3779b97f4a7c15ULL >> 32);
}

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = mix(key))
#include <uthash.h>

struct st_map_item {
    uint64_t key;
    size_t value;
    UT_hash_handle hh;
};

static struct st_map_item *find(const st_map *map, uint64_t key)
{
    struct st_map_item *item = NULL;
    HASH_FIND(hh, map->items, &key, sizeof key, item);
    return item;
}

size_t st_map_get(const st_map *map, uint64_t key)
{
    const struct st_map_item *item = find(map, key);
    return item ? item->value : ST_NONE;
}

bool st_map_set(st_map *map, uint64_t key, size_t value)
{
    struct st_map_item *item = find(map, key);
    if (!item) {
        item = calloc(1, sizeof *item);
        if (!item)
            return false;
        item->key = key;
        HASH_ADD(hh, map->items, key, sizeof key, item);
        if (!item->hh.tbl) {
            free(item);
            return false;
        }
    }
    item->value = value;
    return true;
}

void st_map_free(st_map *map)
{
    struct st_map_item *item = map->items;
    HASH_CLEAR(hh, map->items);
    while (item) {
        struct st_map_item *next = item->hh.next;
        free(item);
        item = next;
    }
}
