#include "capture/recorder/launches.h"

#include "base/layout.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FINISHED_KEPT = 256
};

const st_ring *st_ring_map(int file)
{
    struct stat status;
    if (fstat(file, &status) != 0 || status.st_size != sizeof(st_ring))
        return NULL;
    const st_ring *ring = mmap(NULL, sizeof *ring, PROT_READ, MAP_SHARED, file, 0);
    return ring == MAP_FAILED ? NULL : ring;
}

void st_ring_unmap(const st_ring *ring)
{
    if (ring)
        munmap((void *)ring, sizeof *ring);
}

static bool has_run(const st_ring *ring, const st_ring_launch *launch)
{
    return launch->stream >= ST_RING_STREAMS ||
           (int32_t)(ring->finished[launch->stream] - launch->sequence) >= 0;
}

/* The job may have overwritten its ring with anything, so every field is checked. */
static void add_launch(st_log *log, const st_ring *ring, st_ring_launch launch)
{
    char name[ST_RING_LONGEST_NAME + 1] = "";
    char detail[128];
    if (launch.name < sizeof ring->names - sizeof name)
        memcpy(name, ring->names + launch.name, ST_RING_LONGEST_NAME);
    snprintf(detail, sizeof detail, "{\"grid\": [%u, %u, %u], \"block\": [%u, %u, %u]}", launch.grid[0],
             launch.grid[1], launch.grid[2], launch.block[0], launch.block[1], launch.block[2]);
    st_entry entry = {.step = launch.step < 0 ? 0 : launch.step,
                      .stream = launch.stream,
                      .kind = STEPTRACE_KERNEL,
                      .flags = has_run(ring, &launch) ? 0 : STEPTRACE_UNFINISHED,
                      .ordinal = -1,
                      .parent = -1};
    entry.name = st_log_intern(log, name);
    entry.detail = st_log_intern(log, detail);
    st_log_add_entry(log, entry);
}

bool st_ring_save(const st_ring *ring, const st_store *store, const st_rank *rank, st_error *error)
{
    uint64_t count = __atomic_load_n(&ring->count, __ATOMIC_ACQUIRE);
    uint64_t oldest = count > ST_RING_LAUNCHES ? count - ST_RING_LAUNCHES : 0;
    uint64_t first = oldest;
    while (first < count && has_run(ring, &ring->launches[first % ST_RING_LAUNCHES]))
        first++;
    st_log log = {0};
    for (uint64_t i = first - oldest > FINISHED_KEPT ? first - FINISHED_KEPT : oldest; i < count; i++)
        add_launch(&log, ring, ring->launches[i % ST_RING_LAUNCHES]);
    bool saved = st_rank_file_replace(store, rank, ST_LAUNCHES_FILE, &log, error);
    st_log_free(&log);
    return saved;
}
