#include "nightly/segments.h"

#include "capture/recorder/proc.h"
#include "store/rank.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define SHARED_MEMORY "/dev/shm/"

void st_segments_begin(st_segments *segments)
{
    *segments = (st_segments){0};
    DIR *listing = opendir(SHARED_MEMORY);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        st_need(st_map_set(&segments->older, entry->d_ino, 0));
    if (listing)
        closedir(listing);
}

/* By inode, since a semaphore is mapped under another name than it has. */
static void add_mapped(st_map *inodes, pid_t process)
{
    FILE *maps = fopen(st_proc_file(process, "maps").text, "re");
    char *line = NULL;
    uint64_t inode;
    for (size_t capacity = 0; maps && getline(&line, &capacity, maps) > 0;)
        if (strstr(line, " " SHARED_MEMORY) && sscanf(line, "%*s %*s %*s %*s %" SCNu64, &inode) == 1)
            st_need(st_map_set(inodes, inode, 0));
    free(line);
    if (maps)
        fclose(maps);
}

void st_segments_note(st_segments *segments, pid_t process)
{
    add_mapped(&segments->mapped, process);
}

void st_segments_end(st_segments *segments)
{
    st_numbers others = {0};
    if (!st_map_is_empty(&segments->mapped))
        st_list_numbered("/proc", "%" PRId64, &others);
    for (size_t i = 0; i < others.count; i++)
        add_mapped(&segments->older, (pid_t)others.items[i]);
    DIR *listing = opendir(SHARED_MEMORY);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (st_map_get(&segments->mapped, entry->d_ino) != ST_NONE &&
            st_map_get(&segments->older, entry->d_ino) == ST_NONE)
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing)
        closedir(listing);
    free(others.items);
    st_map_free(&segments->older);
    st_map_free(&segments->mapped);
}
