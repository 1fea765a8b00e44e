#include "store/file.h"
#include "store/litter.h"
#include "store/schema.h"
#include "store/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* The blobs' rows, with those that this file will hold laid end to end. */
static st_blob *pack_blobs(const st_log *log, uint64_t *size)
{
    st_blob *rows = st_allocate(log->blobs.count, sizeof *rows);
    for (size_t i = 0; i < log->blobs.count; i++) {
        rows[i] = log->blobs.items[i];
        if (!rows[i].file) {
            rows[i].offset = *size;
            *size += rows[i].size;
        }
    }
    return rows;
}

static bool write_tables(const char *path, const char *run, const char *name, const st_log *log,
                         st_extent *extent)
{
    const st_schema *schema = st_schema_get();
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_userblock(creation, ST_SEAL_SIZE);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, creation, schema->access);
    H5Pclose(creation);
    if (file < 0)
        return false;
    st_blob *blobs = pack_blobs(log, &extent->size);
    bool written =
        write_attribute(file, "format_version", H5T_NATIVE_INT, &(int){ST_FORMAT_VERSION}) &&
        write_attribute(file, "oldest_reader", H5T_NATIVE_INT, &(int){ST_OLDEST_READER}) &&
        write_text_attribute(file, "run", run) && write_text_attribute(file, "name", name) &&
        write_dataset(file, "entries", schema->entry, log->entries.items, log->entries.count, NULL) &&
        write_dataset(file, "values", schema->value, log->values.items, log->values.count, NULL) &&
        write_dataset(file, "blobs", schema->blob, blobs, log->blobs.count, NULL) &&
        write_dataset(file, "layouts", H5T_NATIVE_INT64, log->layouts.items, log->layouts.count, NULL) &&
        write_dataset(file, "strings", H5T_NATIVE_UINT8, log->strings.items, log->strings.count, NULL) &&
        write_dataset(file, "bytes", H5T_NATIVE_UINT8, NULL, extent->size, &extent->offset);
    free(blobs);
    return H5Fclose(file) >= 0 && written;
}

/* The bulk goes around HDF5, at the speed of write(2) and with a plain errno. */
static bool write_blobs(int file, const st_log *log, const char *bytes, st_extent extent)
{
    if (lseek(file, (off_t)extent.offset, SEEK_SET) < 0)
        return false;
    for (size_t i = 0; i < log->blobs.count; i++) {
        const st_blob *blob = &log->blobs.items[i];
        if (!blob->file && blob->size && !st_write_all(file, bytes + blob->offset, blob->size))
            return false;
    }
    return true;
}

static bool publish(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return true;
    return errno == EINVAL && link(from, to) == 0; /* NFS lacks the flag */
}

/* False with errno set. */
static bool write_file(const char *path, const char *run, const char *name, const st_log *log,
                       const char *bytes, bool durable)
{
    if (log->exhausted) {
        errno = ENOMEM;
        return false;
    }
    st_error unsound;
    if (!st_log_check(log, &unsound)) {
        errno = EOVERFLOW;
        return false;
    }
    st_path partial;
    int file = st_partial_open(partial, path);
    st_extent extent = {ST_SEAL_SIZE, 0};
    bool written = file >= 0 && write_tables(partial, run, name, log, &extent) &&
                   write_blobs(file, log, bytes, extent) && st_seal_write(file, extent) &&
                   (!durable || fsync(file) == 0) && publish(partial, path);
    int cause = errno;
    if (file >= 0) {
        close(file);
        unlink(partial);
    }
    errno = cause;
    return written;
}

bool st_file_write(const st_store *store, const char *name, const st_log *log, const char *bytes,
                   bool durable, st_error *error)
{
    st_path path;
    st_path full;
    st_store_full_name(full, store, name);
    return (st_path_set(path, "%s/%s", store->root, name) &&
            write_file(path, store->run, full, log, bytes, durable)) ||
           st_fail(error, "cannot write %s/%s: %s", store->shown, name, strerror(errno));
}

bool st_lone_file_write(const char *path, const char *run, const char *kind, const st_log *log,
                        st_error *error)
{
    return write_file(path, run, kind, log, log->bytes.items, true) ||
           st_fail(error, "cannot write %s: %s", path, strerror(errno));
}
