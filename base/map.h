/* A map from 64-bit hashes or identifiers to numbers. A zeroed one is empty. */
#ifndef ST_MAP_H
#define ST_MAP_H

#include "base/array.h"

#include <stdint.h>

#define ST_NONE SIZE_MAX

typedef struct {
    uint64_t key;
    size_t value;
} st_map_pair;

typedef struct {
    ST_ARRAY(st_map_pair) few; /* until there are many: a job fills several small maps in each step */
    struct st_map_item *items;
} st_map;

/* ST_NONE if the key is absent. */
size_t st_map_get(const st_map *map, uint64_t key);

static inline bool st_map_is_empty(const st_map *map)
{
    return !map->items && !map->few.count;
}

/* False when memory runs out. */
bool st_map_set(st_map *map, uint64_t key, size_t value);

/* It may keep some memory, for use again. */
void st_map_clear(st_map *map);
void st_map_free(st_map *map);

#endif
