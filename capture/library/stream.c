#include "capture/library/stream.h"

#include "base/files.h"
#include "base/layout.h"
#include "capture/library/remote.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ANSWER_WAIT_MS = 60000, /* the recorder may be writing another rank's slot */
    MOST_UNWRITTEN = 256 << 20
};

static st_session *const session = &st_the_session;

typedef struct {
    int file;
    uint32_t flags;
    uint64_t end; /* in the file */
} stream;

/* A container is charged for pages that have not reached the disk, and cannot reclaim them. */
static void keep_disk_in_step(const stream *self, uint64_t start)
{
    if (start / MOST_UNWRITTEN != self->end / MOST_UNWRITTEN)
        sync_file_range(self->file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

static bool write_piece(const st_tensor *piece, void *context)
{
    stream *self = context;
    st_walk walk;
    st_walk_init(&walk, piece);
    bool is_direct = !(self->flags & STEPTRACE_ON_DEVICE) && st_walk_is_dense(&walk);
    char *bytes = is_direct ? piece->data : st_gather_anywhere(piece, self->flags);
    bool written = bytes && st_write_all(self->file, bytes, walk.size);
    if (!is_direct)
        free(bytes);
    self->end += walk.size;
    keep_disk_in_step(self, self->end - walk.size);
    steptrace_progress();
    return written;
}

static bool write_tensor(const st_tensor *tensor, uint32_t flags, const st_blob *blob)
{
    stream self = {-1, flags, ST_STREAM_OFFSET + blob->offset};
    bool written =
        st_within_file_limit(self.end + blob->size) &&
        (self.file = openat(session->spool.directory, ST_STREAM_FILE, O_WRONLY | O_CLOEXEC)) >= 0 &&
        lseek(self.file, (off_t)self.end, SEEK_SET) >= 0 && st_tensor_each_piece(tensor, write_piece, &self);
    return self.file >= 0 && close(self.file) == 0 && written;
}

static bool offer(st_message *message)
{
    ST_LOCKED;
    return st_link_ask(&session->link, message, ANSWER_WAIT_MS);
}

void st_stream_tensor(struct steptrace_entry *entry, const st_tensor *tensor, uint32_t flags,
                      st_digest digest)
{
    if (!entry->slot || st_log_blob(&entry->log, digest))
        return;
    st_blob blob = {.digest = digest, .size = st_tensor_size(tensor), .offset = entry->slot->streamed};
    st_message message = {
        .kind = ST_TENSOR_OFFERED, .step = st_entry_row(entry)->step, .size = blob.size, .digest = digest};
    bool is_answered = offer(&message);
    bool is_held = message.answer == ST_HELD;
    if (!is_answered || message.answer == ST_REFUSED || (!is_held && !write_tensor(tensor, flags, &blob))) {
        st_entry_give_up_snapshot(entry, is_answered && message.answer == ST_REFUSED);
        return;
    }
    blob.file = st_log_intern(&entry->log, is_held ? ST_HELD_FILE : ST_STREAM_FILE);
    st_log_add_blob(&entry->log, blob);
    entry->slot->streamed += is_held ? 0 : blob.size;
    entry->slot->overflow += blob.size;
}
