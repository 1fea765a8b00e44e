/* The ring of recent launches, in memory that the recorder holds too. */
#include "capture/library/probe.h"
#include "capture/library/session.h"
#include "device/device.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static st_session *const session = &st_the_session;

static st_ring *make_ring(void)
{
    int file = st_within_file_limit(sizeof(st_ring)) ? memfd_create("steptrace-ring", MFD_CLOEXEC) : -1;
    st_ring *ring = MAP_FAILED;
    if (file >= 0 && ftruncate(file, sizeof *ring) == 0)
        ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    bool works = ring != MAP_FAILED && st_device_pin(ring->finished, sizeof ring->finished) &&
                 st_link_send(&session->link, (st_message){.kind = ST_RING_READY}, file);
    if (file >= 0)
        close(file);
    if (!works)
        st_session_warn(ST_WARN_RING,
                        "there is no ring of launches: its memory cannot be shared. The job goes on.");
    return works ? ring : NULL;
}

static uint32_t intern(st_ring *ring, const char *name)
{
    static uint32_t used = 1; /* 0 is the empty name */
    size_t size = strnlen(name, ST_RING_LONGEST_NAME) + 1;
    if (size > sizeof ring->names - used)
        return 0;
    memcpy(ring->names + used, name, size - 1);
    used += (uint32_t)size;
    return used - (uint32_t)size;
}

uint32_t *steptrace_private_ring(st_ring_launch *launch, void *stream, const char *name, uint32_t *name_slot)
{
    static st_ring *ring;
    static bool tried;
    uint64_t number = st_session_stream_number(stream);
    ST_LOCKED;
    if (!tried)
        ring = make_ring();
    tried = true;
    if (!ring || number >= ST_RING_STREAMS)
        return NULL;
    *name_slot = *name_slot ? *name_slot : intern(ring, name);
    launch->name = *name_slot;
    launch->step = session->step;
    launch->stream = (uint32_t)number;
    launch->sequence = (uint32_t)(ring->count + 1);
    ring->launches[ring->count % ST_RING_LAUNCHES] = *launch;
    __atomic_store_n(&ring->count, ring->count + 1, __ATOMIC_RELEASE);
    return &ring->finished[number];
}
