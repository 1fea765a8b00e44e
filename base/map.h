/* A map from 64-bit hashes or identifiers to numbers. A zeroed one is empty. */
#ifndef ST_MAP_H
#define ST_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ST_NONE SIZE_MAX

typedef struct {
    struct st_map_item *items;
} st_map;

/* ST_NONE if the key is absent. */
size_t st_map_get(const st_map *map, uint64_t key);

/* False when memory runs out. */
bool st_map_set(st_map *map, uint64_t key, size_t value);

void st_map_free(st_map *map);

#endif
