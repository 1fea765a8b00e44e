#include "capture/library/slots.h"

#include "base/files.h"
#include "base/frame.h"
#include "capture/library/spool.h"
#include "device/device.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GROWTH = 4 << 20
};

bool st_link_open(st_link *link, const char *run, int64_t attempt, int64_t rank)
{
    struct sockaddr_un address;
    socklen_t size = st_recorder_address(&address, run);
    link->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link->socket >= 0 && connect(link->socket, (struct sockaddr *)&address, size) == 0 &&
        st_link_send(link, (st_message){.kind = ST_HELLO, .attempt = attempt, .rank = rank}, -1))
        return true;
    st_link_close(link);
    return false;
}

static void unpin(st_slot *slot)
{
    if (slot->pinned)
        st_device_unpin(slot->memory);
    slot->pinned = false;
}

bool st_slot_pin(st_slot *slot)
{
    if (slot->pinned_in != st_device_context_id())
        unpin(slot);
    slot->pinned_in = st_device_context_id();
    slot->pinned = slot->pinned || st_device_pin(slot->memory, slot->capacity);
    return slot->pinned;
}

static void release(st_slot *slot)
{
    unpin(slot);
    if (slot->memory) {
        munmap(slot->memory, slot->capacity);
        close(slot->file);
    }
    *slot = (st_slot){0};
}

void st_link_close(st_link *link)
{
    if (link->socket >= 0)
        close(link->socket);
    link->socket = -1;
    for (size_t i = 0; i < ST_SLOTS; i++)
        if (!link->slots[i].staging)
            release(&link->slots[i]);
}

bool st_link_send(st_link *link, st_message message, int file)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)] = {0};
    struct iovec part = {&message, sizeof message};
    struct msghdr envelope = {.msg_iov = &part, .msg_iovlen = 1};
    if (file >= 0) {
        envelope.msg_control = control;
        envelope.msg_controllen = sizeof control;
        struct cmsghdr *header = (struct cmsghdr *)control;
        header->cmsg_len = CMSG_LEN(sizeof file);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &file, sizeof file);
    }
    return link->socket >= 0 && sendmsg(link->socket, &envelope, MSG_NOSIGNAL) == sizeof message;
}

void st_link_collect_replies(st_link *link)
{
    st_message message;
    ssize_t size;
    while ((size = recv(link->socket, &message, sizeof message, 0)) == sizeof message)
        if (message.kind == ST_SLOT_FREE && message.slot < ST_SLOTS)
            link->slots[message.slot].busy = false;
    if (size >= 0 || (errno != EAGAIN && errno != EINTR))
        st_link_close(link);
}

st_slot *st_link_take_slot(st_link *link, int milliseconds)
{
    int64_t deadline = st_steady_time() + (int64_t)milliseconds * 1000000;
    while (link->socket >= 0) {
        st_link_collect_replies(link);
        for (size_t i = 0; i < ST_SLOTS && link->socket >= 0; i++) {
            if (!link->slots[i].busy && !link->slots[i].staging) {
                link->slots[i].staging = true;
                link->slots[i].used = 0;
                return &link->slots[i];
            }
        }
        int64_t left = (deadline - st_steady_time() + 999999) / 1000000;
        if (left <= 0 || link->socket < 0)
            break;
        poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, (int)left);
    }
    return NULL;
}

/* The number after `key` at the start of a line, or `missing`. */
static uint64_t read_figure(const char *path, const char *key, uint64_t missing)
{
    FILE *file = fopen(path, "re");
    char line[256];
    uint64_t figure = missing;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0 && sscanf(line + strlen(key), "%" SCNu64, &figure) == 1)
            break;
    if (file)
        fclose(file);
    return figure;
}

/* Shared memory that does not fit gets the job killed, so the container's limit counts too. */
static uint64_t available_memory(void)
{
    static const char *const groups[][4] = {
        {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon ", "shmem "},
        {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss ",
         "total_shmem "},
    };
    uint64_t available = read_figure("/proc/meminfo", "MemAvailable:", UINT64_MAX / 1024) * 1024;
    for (size_t i = 0; i < ST_COUNT(groups); i++) {
        uint64_t limit = read_figure(groups[i][0], "", UINT64_MAX);
        uint64_t used =
            read_figure(groups[i][1], groups[i][2], 0) + read_figure(groups[i][1], groups[i][3], 0);
        uint64_t room = limit > used ? limit - used : 0;
        available = room < available ? room : available;
    }
    return available;
}

static bool grow(st_slot *slot, size_t capacity)
{
    /* Leave the job at least twice what the slot takes. */
    if (available_memory() < 2 * capacity + (capacity - slot->capacity) || !st_within_file_limit(capacity))
        return false;
    unpin(slot);
    int file = slot->memory ? slot->file : memfd_create("steptrace-snapshot", MFD_CLOEXEC);
    void *memory = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)capacity) == 0)
        memory = slot->memory ? mremap(slot->memory, slot->capacity, capacity, MREMAP_MAYMOVE)
                              : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        if (!slot->memory && file >= 0)
            close(file);
        return false;
    }
    slot->file = file;
    slot->memory = memory;
    slot->capacity = capacity;
    return true;
}

char *st_slot_reserve(st_slot *slot, size_t size)
{
    size_t needed = slot->used + size;
    if ((!slot->memory || needed > slot->capacity) && !grow(slot, (needed / GROWTH + 1) * GROWTH)) {
        release(slot);
        return NULL;
    }
    return slot->memory + slot->used;
}

bool st_link_submit(st_link *link, st_slot *slot, const st_log *snapshot, int64_t first_anomaly)
{
    /* The frame ends the file, so that its reader finds nothing stale after it. */
    if (!st_slot_reserve(slot, 0) || !st_within_file_limit(slot->capacity + st_frame_size(snapshot)) ||
        ftruncate(slot->file, (off_t)slot->capacity) != 0 || lseek(slot->file, 0, SEEK_END) < 0 ||
        !st_frame_write(slot->file, snapshot))
        return false;
    st_message message = {
        .kind = ST_SNAPSHOT_READY,
        .slot = (uint32_t)(slot - link->slots),
        .frame_offset = slot->capacity,
        .first_anomaly = first_anomaly,
    };
    slot->busy = st_link_send(link, message, slot->file);
    return slot->busy;
}
