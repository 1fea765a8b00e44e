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

enum {
    FEW = 48
};

struct st_map_item {
    st_map_pair pair;
    UT_hash_handle hh;
};

static st_map_pair *find(const st_map *map, uint64_t key)
{
    struct st_map_item *item = NULL;
    HASH_FIND(hh, map->items, &key, sizeof key, item);
    for (size_t i = 0; !item && i < map->few.count; i++)
        if (map->few.items[i].key == key)
            return &map->few.items[i];
    return item ? &item->pair : NULL;
}

size_t st_map_get(const st_map *map, uint64_t key)
{
    const st_map_pair *pair = find(map, key);
    return pair ? pair->value : ST_NONE;
}

static bool add_item(st_map *map, st_map_pair pair)
{
    struct st_map_item *item = calloc(1, sizeof *item);
    if (!item)
        return false;
    item->pair = pair;
    HASH_ADD(hh, map->items, pair.key, sizeof pair.key, item);
    if (item->hh.tbl)
        return true;
    free(item);
    return false;
}

bool st_map_set(st_map *map, uint64_t key, size_t value)
{
    st_map_pair *known = find(map, key), pair = {key, value};
    if (known)
        known->value = value;
    if (known || (!map->items && map->few.count < FEW))
        return known || ST_PUSH(map->few, pair);
    for (; map->few.count; map->few.count--)
        if (!add_item(map, map->few.items[map->few.count - 1]))
            return false;
    return add_item(map, pair);
}

void st_map_clear(st_map *map)
{
    struct st_map_item *item = map->items;
    HASH_CLEAR(hh, map->items);
    while (item) {
        struct st_map_item *next = item->hh.next;
        free(item);
        item = next;
    }
    map->few.count = 0;
}

void st_map_free(st_map *map)
{
    st_map_clear(map);
    free(map->few.items);
    *map = (st_map){0};
}
