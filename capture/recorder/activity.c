#include "capture/recorder/activity.h"

#include "base/digest.h"
#include "capture/recorder/proc.h"
#include "store/rank.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A log file or a heartbeat grows more slowly than this, and any checkpoint faster. */
static const double least_bytes_per_second = 64 << 10;

static const uint64_t least_memory_growth = 4 << 20;

enum counter {
    WRITTEN,
    DIRTIED,
    READ,
    FETCHED,
    FILE_SIZE
};

typedef struct {
    const st_map *before;
    st_map now;
    uint64_t stored, printed, grown, loaded, memory; /* in bytes */
} reading;

/* 0 for a counter that is new, or that this reading has met already. */
static uint64_t growth(reading *self, enum counter kind, uint64_t owner, uint64_t id, uint64_t value)
{
    uint64_t key = st_hash((uint64_t[]){owner, id}, 2 * sizeof id, kind);
    size_t before = st_map_get(self->before, key);
    if (st_map_get(&self->now, key) != ST_NONE)
        return 0;
    st_need(st_map_set(&self->now, key, value));
    return before != ST_NONE && value > before ? value - before : 0;
}

static uint64_t file_growth(reading *self, pid_t process, int64_t descriptor)
{
    char name[32];
    struct stat link;
    struct stat file;
    snprintf(name, sizeof name, "fd/%" PRId64, descriptor);
    st_short path = st_proc_file(process, name);
    /* The link's mode says how the file was opened. Shared memory and deleted files have no names. */
    if (lstat(path.text, &link) != 0 || !(link.st_mode & S_IWUSR) || stat(path.text, &file) != 0 ||
        !S_ISREG(file.st_mode) || (file.st_nlink == 0 && descriptor > STDERR_FILENO))
        return 0;
    return growth(self, FILE_SIZE, file.st_dev, file.st_ino, (uint64_t)file.st_size);
}

/* The kernel's counters miss file systems without a page cache of their own, such as FUSE and tmpfs. */
static void read_open_files(reading *self, pid_t process)
{
    st_numbers descriptors = {0};
    st_list_numbered(st_proc_file(process, "fd").text, "%" PRId64, &descriptors);
    for (size_t i = 0; i < descriptors.count; i++)
        self->grown += file_growth(self, process, descriptors.items[i]);
    free(descriptors.items);
}

static uint64_t io_growth(reading *self, const st_relative *member, enum counter kind, const char *key)
{
    return growth(self, kind, (uint64_t)member->id, member->born,
                  st_proc_figure(st_proc_file(member->id, "io").text, key));
}

/* Open files miss those that were opened and closed between two readings. */
static void read_counters(reading *self, const st_relative *member)
{
    uint64_t written = io_growth(self, member, WRITTEN, "wchar:");         /* also to pipes and sockets */
    uint64_t dirtied = io_growth(self, member, DIRTIED, "\nwrite_bytes:"); /* in whole pages */
    self->stored += written < dirtied ? written : dirtied;
    self->loaded += io_growth(self, member, READ, "rchar:") + io_growth(self, member, FETCHED, "read_bytes:");
    self->memory += st_proc_figure(st_proc_file(member->id, "status").text, "VmRSS:") << 10;
}

/* Whatever is standard output or error to one process is printing, even where it is a file. So is what a
 * launcher or `tee` writes, but at the start any process may be a rank that has yet to attach. */
static void read_family(reading *self, const st_family *family, bool starting)
{
    for (int output = STDOUT_FILENO; output <= STDERR_FILENO; output++)
        for (size_t i = 0; i < family->members.count; i++)
            self->printed += file_growth(self, family->members.items[i].id, output);
    for (size_t i = 0; i < family->members.count; i++) {
        if (starting || family->members.items[i].of_rank) {
            read_open_files(self, family->members.items[i].id);
            read_counters(self, &family->members.items[i]);
        }
    }
}

bool st_activity_seen(st_activity *activity, const st_family *family, bool starting, double now)
{
    reading self = {.before = &activity->counters};
    read_family(&self, family, starting);
    double least = least_bytes_per_second * (now - activity->time);
    /* A process that prints fast does so between the reading of its output and that of its counters. */
    bool writes = (double)self.grown > least || (double)self.stored > least + 2 * (double)self.printed;
    bool grows = self.memory > activity->most_memory + least_memory_growth;
    bool loads = (double)self.loaded > least || (grows && activity->most_memory);
    st_map_free(&activity->counters);
    *activity = (st_activity){self.now, now, grows ? self.memory : activity->most_memory};
    return writes || (starting && loads);
}

void st_activity_forget(st_activity *activity)
{
    st_map_free(&activity->counters);
    *activity = (st_activity){0};
}
