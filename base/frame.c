#include "base/frame.h"

#include "base/files.h"
#include "base/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    TABLES = 6,
    CHECKED_TABLES = 5
}; /* the last, the bytes, are checked by their digests */

static const char magic[8] = "stframe1";

typedef struct {
    char magic[8];
    uint64_t sizes[TABLES];
    uint64_t tables_hash;
    uint64_t header_hash;
} frame_header;

#define TABLE(array) ((struct iovec){(array).items, (array).count * sizeof *(array).items})

static void list_tables(const st_log *log, struct iovec *tables)
{
    tables[0] = TABLE(log->entries);
    tables[1] = TABLE(log->values);
    tables[2] = TABLE(log->blobs);
    tables[3] = TABLE(log->layouts);
    tables[4] = TABLE(log->strings);
    tables[5] = TABLE(log->bytes);
}

static frame_header header_of(const struct iovec *tables)
{
    frame_header header = {.tables_hash = 0};
    memcpy(header.magic, magic, sizeof magic);
    for (size_t i = 0; i < TABLES; i++)
        header.sizes[i] = tables[i].iov_len;
    for (size_t i = 0; i < CHECKED_TABLES; i++)
        header.tables_hash = st_hash(tables[i].iov_base, tables[i].iov_len, header.tables_hash);
    header.header_hash = st_hash(&header, offsetof(frame_header, header_hash), 0);
    return header;
}

size_t st_frame_size(const st_log *log)
{
    struct iovec tables[TABLES];
    list_tables(log, tables);
    size_t size = sizeof(frame_header);
    for (size_t i = 0; i < TABLES; i++)
        size += tables[i].iov_len;
    return size;
}

bool st_frame_write(int file, const st_log *log)
{
    if (log->exhausted) {
        errno = ENOMEM;
        return false;
    }
    st_error unsound = {0};
    if (!st_log_check(log, &unsound)) {
        errno = EOVERFLOW;
        return false;
    }
    struct iovec parts[1 + TABLES];
    list_tables(log, parts + 1);
    frame_header header = header_of(parts + 1);
    parts[0] = (struct iovec){&header, sizeof header};
    ssize_t written = TEMP_FAILURE_RETRY(writev(file, parts, 1 + TABLES));
    if (written < 0)
        return false;
    for (size_t i = 0, done = (size_t)written; i < 1 + TABLES; i++) {
        size_t skipped = done < parts[i].iov_len ? done : parts[i].iov_len;
        done -= skipped;
        if (skipped < parts[i].iov_len &&
            !st_write_all(file, (char *)parts[i].iov_base + skipped, parts[i].iov_len - skipped))
            return false;
    }
    return true;
}

#define RESIZE(array, size) \
    (ST_RESERVE(array, (size) / sizeof *(array).items) && \
     ((array).count = (size) / sizeof *(array).items, true))

/* Points the blobs at the frame's bytes, which begin at `offset` in the file. */
static bool locate_blobs(st_log *frame, const char *path, uint64_t offset, uint64_t size, st_error *error)
{
    st_string file = st_log_intern(frame, path);
    for (st_blob *blob = frame->blobs.items; blob < frame->blobs.items + frame->blobs.count; blob++) {
        if (blob->file || blob->offset > size || blob->size > size - blob->offset)
            return st_fail(error, "a blob points outside its bytes");
        blob->file = file;
        blob->offset += offset;
    }
    return true;
}

static bool read_frame(int file, const char *path, uint64_t offset, const frame_header *header, st_log *frame,
                       st_error *error)
{
    const uint64_t *sizes = header->sizes;
    if (!st_check_table_sizes(sizes[0] / sizeof(st_entry),
                              sizes[0] + sizes[1] + sizes[2] + sizes[3] + sizes[4], error))
        return false;
    if (!RESIZE(frame->entries, sizes[0]) || !RESIZE(frame->values, sizes[1]) ||
        !RESIZE(frame->blobs, sizes[2]) || !RESIZE(frame->layouts, sizes[3]) ||
        !RESIZE(frame->strings, sizes[4]) || !RESIZE(frame->bytes, path ? 0 : sizes[5]))
        return st_fail(error, "out of memory");
    struct iovec tables[TABLES];
    list_tables(frame, tables);
    for (size_t i = 0; i < TABLES; offset += tables[i++].iov_len)
        if (!st_read_at(file, tables[i].iov_base, tables[i].iov_len, offset))
            return st_fail(error, "%s", strerror(errno));
    tables[TABLES - 1].iov_len = sizes[TABLES - 1];
    if (header_of(tables).header_hash != header->header_hash)
        return st_fail(error, "a frame does not match its checksum");
    return (!path || locate_blobs(frame, path, offset, sizes[TABLES - 1], error)) &&
           st_log_adopt(frame, error);
}

/* The size of a frame's tables, or more than `room` if they do not fit in it. */
static uint64_t body_size(const frame_header *header, uint64_t room)
{
    uint64_t size = 0;
    for (size_t i = 0; i < TABLES; i++)
        size += header->sizes[i] > room ? room + 1 : header->sizes[i];
    return size;
}

/* Moves `offset` past the frame there, or to `end` if no whole one is left. */
static bool read_next(int file, const char *path, uint64_t *offset, uint64_t end, st_log *frame,
                      st_error *error)
{
    frame_header header;
    uint64_t body = *offset + sizeof header;
    *offset = end;
    if (body > end)
        return true;
    if (!st_read_at(file, &header, sizeof header, body - sizeof header))
        return st_fail(error, "%s", strerror(errno));
    if (memcmp(header.magic, magic, sizeof magic) != 0 ||
        header.header_hash != st_hash(&header, offsetof(frame_header, header_hash), 0))
        return st_fail(error, "a frame's header does not match its checksum");
    uint64_t size = body_size(&header, end - body);
    if (size > end - body)
        return true;
    *offset = body + size;
    return read_frame(file, path, body, &header, frame, error);
}

static bool read_all(int file, const char *path, uint64_t offset, st_log *log, st_error *error)
{
    struct stat status;
    bool read = fstat(file, &status) == 0 || st_fail(error, "%s", strerror(errno));
    while (read && offset < (uint64_t)status.st_size) {
        st_log frame = {0};
        read = read_next(file, path, &offset, (uint64_t)status.st_size, &frame, error);
        for (size_t i = 0; read && i < frame.entries.count; i++)
            st_log_copy_entry(log, &frame, &frame.entries.items[i]);
        st_log_free(&frame);
    }
    return read && (!log->exhausted || st_fail(error, "out of memory"));
}

bool st_frames_read(int file, uint64_t offset, st_log *log, st_error *error)
{
    return read_all(file, NULL, offset, log, error);
}

bool st_frames_locate(int file, const char *path, st_log *log, st_error *error)
{
    return read_all(file, path, 0, log, error);
}

bool st_frames_check_label(int file, const char *label, st_error *error)
{
    struct stat status;
    st_log frame = {0};
    bool read = (fstat(file, &status) == 0 || st_fail(error, "%s", strerror(errno))) &&
                read_next(file, NULL, &(uint64_t){0}, (uint64_t)status.st_size, &frame, error);
    if (read && frame.entries.count == 0 && frame.strings.count > 1 &&
        strcmp(frame.strings.items + 1, label) != 0)
        read = st_fail(error,
                       "it was written as %.300s, which does not fit its place or the trace's " ST_RUN_FILE,
                       frame.strings.items + 1);
    st_log_free(&frame);
    return read;
}
