#include "capture/library/slots.h"

#include "base/files.h"
#include "base/frame.h"
#include "capture/library/spool.h"
#include "capture/library/trouble.h"
#include "device/device.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GROWTH = 4 << 20,
    PAGE = 4096,
    ASK_SLICE_MS = 100,
    PART_FOR_SMALL = 8, /* of a slot, since a stream costs too much for tensors below a page */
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
        else if (message.kind == ST_ANSWERED)
            link->answer = message;
    if (size >= 0 || (errno != EAGAIN && errno != EINTR))
        st_link_close(link);
}

st_slot *st_link_take_slot(st_link *link, int milliseconds)
{
    int64_t deadline = st_steady_time() + (int64_t)milliseconds * 1000000;
    while (link->socket >= 0) {
        st_link_collect_replies(link);
        for (size_t i = 0; i < (link->fits_one ? 1 : ST_SLOTS) && link->socket >= 0; i++) {
            if (!link->slots[i].busy && !link->slots[i].staging) {
                link->slots[i].staging = true;
                link->slots[i].used = link->slots[i].overflow = link->slots[i].streamed = 0;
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

bool st_link_ask(st_link *link, st_message *question, int milliseconds)
{
    static uint32_t asked;
    int64_t deadline = st_steady_time() + (int64_t)milliseconds * 1000000;
    question->ticket = ++asked;
    for (bool sent = false; st_steady_time() < deadline;) {
        sent = sent || st_link_send(link, *question, -1);
        if (link->socket >= 0)
            poll(&(struct pollfd){.fd = link->socket, .events = sent ? POLLIN : POLLOUT}, 1, ASK_SLICE_MS);
        st_link_collect_replies(link);
        if (link->answer.ticket == question->ticket) {
            question->answer = link->answer.answer;
            return true;
        }
        if (!st_trouble_check_recorder())
            break;
    }
    return false;
}

void st_link_keep_within(st_link *link, uint64_t limit)
{
    link->fits_one = ST_SLOTS * (link->snapshot_size + link->snapshot_size / PART_FOR_SMALL + GROWTH) > limit;
    uint64_t held = 0;
    for (size_t i = 0; i < ST_SLOTS; i++) {
        st_slot *slot = &link->slots[i];
        bool is_too_much = held + slot->capacity > limit || (i > 0 && link->fits_one);
        if (is_too_much && !slot->busy && !slot->staging)
            release(slot);
        held += slot->capacity;
    }
}

static bool grow(st_slot *slot, size_t needed)
{
    size_t capacity = (needed / GROWTH + 1) * GROWTH;
    capacity = capacity < slot->limit ? capacity : slot->limit / PAGE * PAGE;
    capacity = capacity ? capacity : PAGE;
    if (capacity < needed || !st_within_file_limit(capacity))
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

bool st_slot_has_room(const st_slot *slot, size_t before, size_t size)
{
    size_t limit = slot->limit / PAGE * PAGE;
    return size == 0 || slot->used + before + size <= (size < PAGE ? limit : limit - limit / PART_FOR_SMALL);
}

char *st_slot_reserve(st_slot *slot, size_t size)
{
    size_t needed = slot->used + size;
    return (slot->memory && needed <= slot->capacity) || grow(slot, needed) ? slot->memory + slot->used
                                                                            : NULL;
}

bool st_link_submit(st_link *link, st_slot *slot, const st_log *snapshot)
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
    };
    slot->busy = st_link_send(link, message, slot->file);
    return slot->busy;
}
