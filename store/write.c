#include "base/frame.h"
#include "base/layout.h"
#include "store/file.h"
#include "store/litter.h"
#include "store/schema.h"
#include "store/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PIPE_BYTES = 1 << 20 /* sendfile's own pipe holds 64 KiB, which halves the rate */
};

static bool write_attribute(hid_t file, const char *name, hid_t type, const void *value)
{
    hid_t space = H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate2(file, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = attribute >= 0 && H5Awrite(attribute, type, value) >= 0;
    written &= H5Aclose(attribute) >= 0;
    H5Sclose(space);
    return written;
}

static bool write_text_attribute(hid_t file, const char *name, const char *text)
{
    hid_t type = H5Tcopy(H5T_C_S1);
    bool written = H5Tset_size(type, strlen(text) + 1) >= 0 && write_attribute(file, name, type, text);
    H5Tclose(type);
    return written;
}

/* With `offset`, only makes room for the rows and says where. */
static bool write_dataset(hid_t file, const char *name, hid_t type, const void *rows, hsize_t count,
                          uint64_t *offset)
{
    hid_t space = H5Screate_simple(1, &count, NULL);
    hid_t properties = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_alloc_time(properties, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(properties, H5D_FILL_TIME_NEVER);
    hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
    bool written = dataset >= 0;
    if (written && count && offset)
        written = (*offset = H5Dget_offset(dataset)) != HADDR_UNDEF;
    else if (written && count)
        written = H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, rows) >= 0;
    written &= H5Dclose(dataset) >= 0; /* small datasets fail only here */
    H5Pclose(properties);
    H5Sclose(space);
    return written;
}

static bool is_to_write(const st_blob *blob)
{
    return !blob->file && blob->reserved != ST_BLOB_STREAMED;
}

/* The blobs' rows, with those that this file will hold laid end to end, after the `size` that it has. */
static st_blob *pack_blobs(const st_log *log, uint64_t *size)
{
    st_blob *rows = st_allocate(log->blobs.count, sizeof *rows);
    for (size_t i = 0; i < log->blobs.count; i++) {
        rows[i] = log->blobs.items[i];
        rows[i].reserved = 0;
        if (is_to_write(&log->blobs.items[i])) {
            rows[i].offset = *size;
            *size += rows[i].size;
        }
    }
    return rows;
}

static hid_t create_file(const char *path)
{
    hid_t access = st_schema_get()->access;
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_userblock(creation, ST_SEAL_SIZE);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access);
    H5Pclose(creation);
    return file;
}

bool st_file_create_empty(const char *path)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    hid_t file = descriptor >= 0 && close(descriptor) == 0 ? create_file(path) : H5I_INVALID_HID;
    return file >= 0 && H5Fclose(file) >= 0;
}

/* The alignment makes the first large dataset fall on the bytes that were streamed. */
static hid_t open_aligned(const char *path)
{
    hid_t access = H5Pcopy(st_schema_get()->access);
    H5Pset_alignment(access, 4096, ST_STREAM_OFFSET);
    hid_t file = H5Fopen(path, H5F_ACC_RDWR, access);
    H5Pclose(access);
    return file;
}

static bool place_on_stream(hid_t file, st_extent *extent)
{
    errno = EPROTO; /* unless a call says otherwise */
    return write_dataset(file, "bytes", H5T_NATIVE_UINT8, NULL, extent->size, &extent->offset) &&
           extent->offset == ST_STREAM_OFFSET;
}

static bool write_tables(const char *path, const char *run, const char *name, const st_log *log,
                         st_extent *extent)
{
    const st_schema *schema = st_schema_get();
    bool is_stream = extent->size > 0;
    hid_t file = is_stream ? open_aligned(path) : create_file(path);
    if (file < 0)
        return false;
    st_blob *blobs = pack_blobs(log, &extent->size);
    bool written =
        (!is_stream || place_on_stream(file, extent)) &&
        write_attribute(file, "format_version", H5T_NATIVE_INT, &(int){ST_FORMAT_VERSION}) &&
        write_attribute(file, "oldest_reader", H5T_NATIVE_INT, &(int){ST_OLDEST_READER}) &&
        write_text_attribute(file, "run", run) && write_text_attribute(file, "name", name) &&
        write_dataset(file, "entries", schema->entry, log->entries.items, log->entries.count, NULL) &&
        write_dataset(file, "values", schema->value, log->values.items, log->values.count, NULL) &&
        write_dataset(file, "blobs", schema->blob, blobs, log->blobs.count, NULL) &&
        write_dataset(file, "layouts", H5T_NATIVE_INT64, log->layouts.items, log->layouts.count, NULL) &&
        write_dataset(file, "strings", H5T_NATIVE_UINT8, log->strings.items, log->strings.count, NULL) &&
        (is_stream || write_dataset(file, "bytes", H5T_NATIVE_UINT8, NULL, extent->size, &extent->offset));
    free(blobs);
    return H5Fclose(file) >= 0 && written;
}

/* In memory, or else in a file. */
typedef struct {
    const char *bytes;
    const st_source_file *source;
} blob_source;

static ssize_t move(int from, off_t *at, int to, off_t size)
{
    errno = ENODATA;
    return TEMP_FAILURE_RETRY(splice(from, at, to, NULL, (size_t)size, 0));
}

static bool copy_range(int to, blob_source from, uint64_t offset, uint64_t size)
{
    if (size == 0 || !from.source)
        return size == 0 || st_write_all(to, from.bytes + offset, size);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES);
    ssize_t moved = 1;
    for (off_t at = (off_t)offset, end = (off_t)(offset + size); at < end && moved > 0;) {
        moved = move(from.source->file, &at, ends[1], end - at);
        for (ssize_t held = moved; held > 0 && moved > 0; held -= moved)
            moved = move(ends[0], NULL, to, held);
    }
    close(ends[0]);
    close(ends[1]);
    return moved > 0;
}

/* The bulk goes around HDF5, at the speed of write(2) and with a plain errno. Neighbours go in one call. */
static bool write_blobs(int file, const st_log *log, blob_source from, uint64_t offset, uint64_t size)
{
    if (lseek(file, (off_t)offset, SEEK_SET) < 0)
        return false;
    fallocate(file, 0, (off_t)offset, (off_t)size); /* where it works, it saves reserving block by block */
    st_extent run = {0, 0};
    for (size_t i = 0; i < log->blobs.count; i++) {
        const st_blob *blob = &log->blobs.items[i];
        if (!is_to_write(blob))
            continue;
        if (blob->offset != run.offset + run.size) {
            if (!copy_range(file, from, run.offset, run.size))
                return false;
            run = (st_extent){blob->offset, 0};
        }
        run.size += blob->size;
    }
    return copy_range(file, from, run.offset, run.size);
}

static bool publish(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return true;
    return errno == EINVAL && link(from, to) == 0; /* NFS lacks the flag */
}

static int open_streamed(st_path partial, const char *path)
{
    bool is_named = st_path_set(partial, "%.*s/" ST_STREAM_FILE, (int)(strrchr(path, '/') - path), path);
    return is_named ? open(partial, O_RDWR | O_CLOEXEC) : -1;
}

/* False with errno set. */
static bool write_file(const char *path, const char *run, const char *name, const st_log *log,
                       blob_source from, bool durable)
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
    st_path partial;
    uint64_t streamed = from.source ? from.source->streamed : 0;
    int file = streamed ? open_streamed(partial, path) : st_partial_open(partial, path);
    st_extent extent = {ST_SEAL_SIZE, streamed};
    bool written = file >= 0 && write_tables(partial, run, name, log, &extent) &&
                   write_blobs(file, log, from, extent.offset + streamed, extent.size - streamed) &&
                   st_seal_write(file, extent) && (!durable || fsync(file) == 0) && publish(partial, path);
    int cause = errno;
    if (file >= 0) {
        close(file);
        unlink(partial);
    }
    errno = cause;
    return written;
}

uint64_t st_file_bound(const st_log *log, uint64_t streamed)
{
    uint64_t size = st_frame_size(log) - log->bytes.count + ST_FILE_OVERHEAD;
    for (size_t i = 0; i < log->blobs.count; i++)
        size += is_to_write(&log->blobs.items[i]) ? log->blobs.items[i].size : 0;
    return st_file_charge(size + streamed + (streamed ? 8 * (uint64_t)ST_STREAM_OFFSET : 0));
}

uint64_t st_file_size(const st_store *store, const char *name)
{
    st_path path;
    struct stat status;
    bool exists = st_path_set(path, "%s/%s", store->root, name) && stat(path, &status) == 0;
    return exists ? st_file_charge((uint64_t)status.st_size) : 0;
}

void st_file_remove(const st_store *store, const char *name)
{
    st_path path;
    uint64_t size = st_file_size(store, name);
    if (st_path_set(path, "%s/%s", store->root, name) && unlink(path) == 0)
        st_ledger_give(store->ledger, size);
}

static bool pay_and_write(const st_store *store, const char *name, const st_log *log, blob_source from,
                          bool durable, st_error *error)
{
    st_path path;
    st_path full;
    st_store_full_name(full, store, name);
    uint64_t streamed = from.source ? from.source->streamed : 0;
    uint64_t bound = st_file_bound(log, streamed);
    uint64_t due = bound - st_stream_charge(streamed);
    if (!st_ledger_take(store->ledger, due, ST_WHOLE_BUDGET))
        return st_fail(error, "cannot write %s/%s: the disk budget is used up", store->shown, name);
    bool written = (st_path_set(path, "%s/%s", store->root, name) &&
                    write_file(path, store->run, full, log, from, durable)) ||
                   st_fail(error, "cannot write %s/%s: %s", store->shown, name, strerror(errno));
    uint64_t size = written && store->ledger ? st_file_size(store, name) : 0;
    st_ledger_give(store->ledger, !written ? due : size < bound ? bound - size : 0);
    return written;
}

bool st_file_write(const st_store *store, const char *name, const st_log *log, const char *bytes,
                   bool durable, st_error *error)
{
    return pay_and_write(store, name, log, (blob_source){bytes, NULL}, durable, error);
}

bool st_file_write_from(const st_store *store, const char *name, const st_log *log, st_source_file *source,
                        bool durable, st_error *error)
{
    bool written = pay_and_write(store, name, log, (blob_source){NULL, source}, durable, error);
    if (!written)
        st_stream_abandon(store, source);
    source->streamed = 0;
    return written;
}

bool st_lone_file_write(const char *path, const char *run, const char *kind, const st_log *log,
                        st_error *error)
{
    return write_file(path, run, kind, log, (blob_source){log->bytes.items, NULL}, true) ||
           st_fail(error, "cannot write %s: %s", path, strerror(errno));
}
