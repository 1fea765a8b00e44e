#include "base/memory.h"

#include "base/array.h"
#include "base/files.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *controllers; /* as /proc/self/cgroup lists them, between colons */
    const char *mount, *limits[2], *used[2];
} hierarchy;

static const hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", {"memory.max", "memory.high"}, {"anon ", "shmem "}},
    {":memory:", "/sys/fs/cgroup/memory", {"memory.limit_in_bytes"}, {"total_rss ", "total_shmem "}},
};

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static FILE *open_in(const char *directory, const char *name)
{
    st_path path;
    return name && st_path_set(path, "%s/%s", directory, name) ? fopen(path, "re") : NULL;
}

/* The number after `key` at the start of a line, or `missing`. */
static uint64_t read_figure(const char *directory, const char *name, const char *key, uint64_t missing)
{
    FILE *file = open_in(directory, name);
    char line[256];
    uint64_t figure = missing;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0 && sscanf(line + strlen(key), "%" SCNu64, &figure) == 1)
            break;
    if (file)
        fclose(file);
    return figure;
}

static uint64_t room_in_group(const hierarchy *kind, const char *group)
{
    uint64_t limit = least(read_figure(group, kind->limits[0], "", UINT64_MAX),
                           read_figure(group, kind->limits[1], "", UINT64_MAX));
    if (limit >= (uint64_t)1 << 62)
        return UINT64_MAX;
    uint64_t used = read_figure(group, "memory.stat", kind->used[0], 0) +
                    read_figure(group, "memory.stat", kind->used[1], 0);
    return limit > used ? limit - used : 0;
}

static void find_own_group(st_path group, const hierarchy *kind, const char *root)
{
    st_path line;
    st_path_set(group, "%s%s", root, kind->mount);
    FILE *file = open_in(root, "proc/self/cgroup");
    while (file && fgets(line, sizeof line, file)) {
        const char *path = line + strcspn(line, ":");
        if (strncmp(path, kind->controllers, strlen(kind->controllers)) != 0)
            continue;
        path += strlen(kind->controllers);
        st_path_set(group, "%s%s%.*s", root, kind->mount, (int)strcspn(path, "\n"), path);
    }
    if (file)
        fclose(file);
}

/* Slurm limits a group above the task's own. A container may have its own mounted as the top. */
static uint64_t room_in_hierarchy(const hierarchy *kind, const char *root)
{
    st_path group;
    find_own_group(group, kind, root);
    uint64_t room = UINT64_MAX;
    for (; strlen(group) >= strlen(root) + strlen(kind->mount); *strrchr(group, '/') = '\0')
        room = least(room, room_in_group(kind, group));
    return room;
}

uint64_t st_free_memory(const char *root)
{
    uint64_t room = read_figure(root, "proc/meminfo", "MemAvailable:", UINT64_MAX / 4096) * 1024;
    for (size_t i = 0; i < ST_COUNT(hierarchies); i++)
        room = least(room, room_in_hierarchy(&hierarchies[i], root));
    return room;
}
