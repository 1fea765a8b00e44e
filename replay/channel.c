#include "replay/channel.h"

#include "base/frame.h"
#include "base/value.h"
#include "replay/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    TICK_MS = 200,
    CHUNK = 1 << 20
};

typedef struct {
    uint32_t type, is_absent;
    uint64_t size;
} header;

static bool wait_for(const st_channel *channel, short events)
{
    while (!st_is_interrupted())
        if (poll(&(struct pollfd){.fd = channel->socket, .events = events}, 1, TICK_MS) > 0)
            return true;
    return false;
}

static bool lost(const st_channel *channel, st_error *error)
{
    return st_fail(error, "lost the connection to %s. Next: see what the launcher printed, and try again",
                   channel->peer);
}

static bool move_bytes(const st_channel *channel, void *bytes, size_t size, bool sending)
{
    for (size_t done = 0; done < size;) {
        if (!wait_for(channel, sending ? POLLOUT : POLLIN))
            return false;
        ssize_t count =
            sending ? send(channel->socket, (char *)bytes + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL)
                    : recv(channel->socket, (char *)bytes + done, size - done, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool get(const st_channel *channel, void *bytes, size_t size, st_error *error)
{
    return move_bytes(channel, bytes, size, false) || lost(channel, error);
}

static bool get_trouble(const st_channel *channel, uint64_t size, st_error *error)
{
    char text[sizeof error->text] = "";
    return get(channel, text, size < sizeof text ? size : sizeof text - 1, error) &&
           st_fail(error, "on %s: %s", channel->peer, text);
}

/* A node that gave up has said why before it left. */
static bool put(const st_channel *channel, const void *bytes, size_t size, st_error *error)
{
    header next;
    if (move_bytes(channel, (void *)bytes, size, true))
        return true;
    bool said_why =
        recv(channel->socket, &next, sizeof next, MSG_DONTWAIT) == sizeof next && next.type == ST_TROUBLE;
    return said_why ? get_trouble(channel, next.size, error) : lost(channel, error);
}

bool st_send(const st_channel *channel, st_message_type type, const void *bytes, size_t size, st_error *error)
{
    return put(channel, &(header){.type = type, .size = size}, sizeof(header), error) &&
           put(channel, bytes, size, error);
}

static bool out_of_turn(const st_channel *channel, st_error *error)
{
    return st_fail(error, "%s sent what was not expected. Next: install the same steptrace on every node",
                   channel->peer);
}

static bool get_header(const st_channel *channel, st_message_type type, header *next, st_error *error)
{
    if (!get(channel, next, sizeof *next, error))
        return false;
    if (next->type == ST_TROUBLE)
        return get_trouble(channel, next->size, error);
    return next->type == type || out_of_turn(channel, error);
}

bool st_receive(const st_channel *channel, st_message_type type, void *bytes, size_t size, st_error *error)
{
    header next;
    return get_header(channel, type, &next, error) && (next.size == size || out_of_turn(channel, error)) &&
           get(channel, bytes, size, error);
}

st_message_type st_peek(const st_channel *channel)
{
    uint32_t type = 0;
    bool came = wait_for(channel, POLLIN) &&
                recv(channel->socket, &type, sizeof type, MSG_PEEK | MSG_WAITALL) == sizeof type;
    return came ? type : 0;
}

bool st_has_news(const st_channel *channel)
{
    return poll(&(struct pollfd){.fd = channel->socket, .events = POLLIN}, 1, 0) > 0;
}

static bool send_range(const st_channel *channel, int file, uint64_t offset, uint64_t size, st_error *error)
{
    char *chunk = st_allocate(size < CHUNK ? size : CHUNK, 1);
    bool sent = put(channel, &(header){.type = ST_FILE, .size = size}, sizeof(header), error);
    for (uint64_t done = 0; sent && done < size; done += CHUNK) {
        size_t part = size - done < CHUNK ? size - done : CHUNK;
        sent = (st_read_at(file, chunk, part, offset + done) ||
                st_fail(error, "cannot read a file for %s: %s", channel->peer, strerror(errno))) &&
               put(channel, chunk, part, error);
    }
    free(chunk);
    return sent;
}

static bool receive_range(const st_channel *channel, int file, uint64_t size, st_error *error)
{
    char *chunk = st_allocate(size < CHUNK ? size : CHUNK, 1);
    bool received = true;
    for (uint64_t done = 0; received && done < size; done += CHUNK) {
        size_t part = size - done < CHUNK ? size - done : CHUNK;
        received =
            get(channel, chunk, part, error) &&
            (st_write_all(file, chunk, part) ||
             st_fail(
                 error,
                 "cannot keep what %s sent: %s. Next: make room, or set TMPDIR to a directory that has it",
                 channel->peer, strerror(errno)));
    }
    free(chunk);
    return received;
}

bool st_send_file(const st_channel *channel, const char *path, uint64_t most, st_error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 && errno != ENOENT)
        return st_fail(error, "cannot read %s: %s", path, strerror(errno));
    if (file < 0)
        return put(channel, &(header){.type = ST_FILE, .is_absent = true}, sizeof(header), error);
    struct stat status;
    uint64_t size = fstat(file, &status) == 0 ? (uint64_t)status.st_size : 0;
    bool sent = send_range(channel, file, size > most ? size - most : 0, size > most ? most : size, error);
    close(file);
    return sent;
}

/* Says where in the file the contents begin. */
static bool append(const st_channel *channel, const char *path, uint64_t *offset, st_error *error)
{
    header next;
    if (!get_header(channel, ST_FILE, &next, error))
        return false;
    if (next.is_absent)
        return true;
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0)
        return st_fail(error, "cannot write %s: %s", path, strerror(errno));
    *offset = (uint64_t)lseek(file, 0, SEEK_END);
    bool received = receive_range(channel, file, next.size, error);
    close(file);
    return received;
}

bool st_receive_file(const st_channel *channel, const char *path, st_error *error)
{
    return append(channel, path, &(uint64_t){0}, error);
}

static bool send_blob(const st_channel *channel, const st_log *log, const st_blob *blob, st_error *error)
{
    const char *path = st_log_text(log, blob->file);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return st_fail(error, "cannot read %s: %s", path, strerror(errno));
    bool sent = send_range(channel, file, blob->offset, blob->size, error);
    close(file);
    return sent;
}

/* Reading a frame renumbers its blobs, so this sends what the node will have read. */
static bool send_frame(const st_channel *channel, const st_log *log, st_log *as_read, st_error *error)
{
    int file = memfd_create("frame", MFD_CLOEXEC);
    bool sent = ((file >= 0 && st_frame_write(file, log)) ||
                 st_fail(error, "cannot send a plan: %s", strerror(errno))) &&
                st_frames_read(file, 0, as_read, error) &&
                send_range(channel, file, 0, st_frame_size(log), error);
    if (file >= 0)
        close(file);
    return sent;
}

bool st_send_log(const st_channel *channel, const st_log *log, st_error *error)
{
    st_log as_read = {0};
    bool sent = send_frame(channel, log, &as_read, error);
    char *wanted = st_allocate(as_read.blobs.count, 1);
    sent = sent && st_receive(channel, ST_WANTED, wanted, as_read.blobs.count, error);
    for (size_t i = 0; sent && i < as_read.blobs.count; i++)
        sent = !wanted[i] || send_blob(channel, &as_read, &as_read.blobs.items[i], error);
    free(wanted);
    st_log_free(&as_read);
    return sent;
}

static bool receive_frame(const st_channel *channel, st_log *log, st_error *error)
{
    header next;
    int file = memfd_create("frame", MFD_CLOEXEC);
    if (file < 0)
        return st_fail(error, "cannot receive a plan: %s", strerror(errno));
    bool received = get_header(channel, ST_FILE, &next, error) &&
                    receive_range(channel, file, next.size, error) && st_frames_read(file, 0, log, error);
    close(file);
    return received;
}

static bool is_at_hand(const st_log *log, const st_blob *blob)
{
    if (!blob->file || access(st_log_text(log, blob->file), R_OK) != 0)
        return !blob->file;
    st_error ignored = {0};
    void *bytes = malloc(blob->size | 1);
    bool found = bytes && st_blob_read(log, blob, bytes, &ignored);
    free(bytes);
    return found;
}

bool st_receive_log(const st_channel *channel, st_log *log, const char *path, st_error *error)
{
    if (!receive_frame(channel, log, error))
        return false;
    char *wanted = st_allocate(log->blobs.count, 1);
    for (size_t i = 0; i < log->blobs.count; i++)
        wanted[i] = (char)!is_at_hand(log, &log->blobs.items[i]);
    bool received = st_send(channel, ST_WANTED, wanted, log->blobs.count, error);
    for (size_t i = 0; received && i < log->blobs.count; i++) {
        if (!wanted[i])
            continue;
        log->blobs.items[i].file = st_log_intern(log, path);
        received = append(channel, path, &log->blobs.items[i].offset, error);
    }
    free(wanted);
    return received;
}
