#include "store/file.h"
#include "store/schema.h"
#include "store/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool st_store_has(const st_store *store, const char *name)
{
    st_path path;
    return st_path_set(path, "%s/%s", store->root, name) && access(path, F_OK) == 0;
}

void st_store_shared_path(st_path path, const st_store *store, const char *name)
{
    st_path_set(path, "%s/%s%s", store->root, store->node[0] ? "../" : "", name);
}

void st_store_full_name(st_path full, const st_store *store, const char *name)
{
    st_path_set(full, "%s%s%s", store->node, store->node[0] ? "/" : "", name);
}

static bool read_attribute(hid_t file, const char *name, hid_t type, void *value)
{
    hid_t attribute = H5Aopen(file, name, H5P_DEFAULT);
    if (attribute < 0)
        return false;
    hid_t space = H5Aget_space(attribute);
    bool read = H5Sget_simple_extent_npoints(space) == 1 && H5Aread(attribute, type, value) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    return read;
}

static bool read_text_attribute(hid_t file, const char *name, char *text, size_t size)
{
    hid_t type = H5Tcopy(H5T_C_S1);
    bool read = H5Tset_size(type, size) >= 0 && read_attribute(file, name, type, text);
    H5Tclose(type);
    return read;
}

/* Refuses links, external storage, virtual datasets and filters, which reach outside the file. */
static hid_t open_plain_dataset(hid_t file, const char *name)
{
    H5L_info_t link;
    if (H5Lget_info(file, name, &link, H5P_DEFAULT) < 0 || link.type != H5L_TYPE_HARD)
        return H5I_INVALID_HID;
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (dataset < 0)
        return dataset;
    hid_t properties = H5Dget_create_plist(dataset);
    bool plain = H5Pget_layout(properties) == H5D_CONTIGUOUS && H5Pget_external_count(properties) == 0;
    H5Pclose(properties);
    if (!plain)
        H5Dclose(dataset);
    return plain ? dataset : H5I_INVALID_HID;
}

static bool read_rows(hid_t file, const char *name, hid_t type, void *items, size_t *count, size_t file_size)
{
    hid_t dataset = open_plain_dataset(file, name);
    if (dataset < 0)
        return false;
    hid_t space = H5Dget_space(dataset);
    hssize_t rows = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    bool read = rows >= 0 && (size_t)rows <= file_size / H5Tget_size(type);
    if (read && rows > 0) {
        void *memory = st_allocate((size_t)rows, H5Tget_size(type));
        memcpy(items, &memory, sizeof memory);
        *count = (size_t)rows;
        read = H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, memory) >= 0;
    }
    H5Dclose(dataset);
    return read;
}

#define READ_TABLE(table, type) \
    (read_rows(file, #table, type, &log->table.items, &log->table.count, size) && \
     (log->table.capacity = log->table.count, true))

static bool read_tables(hid_t file, size_t size, st_log *log)
{
    const st_schema *schema = st_schema_get();
    return READ_TABLE(entries, schema->entry) && READ_TABLE(values, schema->value) &&
           READ_TABLE(blobs, schema->blob) && READ_TABLE(layouts, H5T_NATIVE_INT64) &&
           READ_TABLE(strings, H5T_NATIVE_UINT8) &&
           (log->strings.count == 0 || log->strings.items[log->strings.count - 1] == '\0');
}

static bool check_identity(st_store *store, hid_t file, const char *name, st_error *error)
{
    char run[ST_RUN_ID_SIZE];
    st_path written_as;
    st_path full;
    st_store_full_name(full, store, name);
    if (!read_text_attribute(file, "run", run, sizeof run) ||
        !read_text_attribute(file, "name", written_as, sizeof written_as))
        return st_fail(error, "it does not say which run it belongs to");
    if (!store->run[0])
        memcpy(store->run, run, sizeof run);
    if (strcmp(run, store->run) != 0)
        return st_fail(error, "it belongs to another run");
    return strcmp(written_as, full) == 0 || st_fail(error, "it was written as %s", written_as);
}

/* Turns places among a file's blobs into paths and file offsets. */
static bool locate_blobs(st_log *log, const char *path, st_extent own, st_error *error)
{
    size_t strings = log->strings.count;
    for (size_t i = 0; i < log->blobs.count; i++) {
        st_blob *blob = &log->blobs.items[i];
        st_extent extent = own;
        st_path holder;
        st_path_set(holder, "%s", path);
        if (blob->file) {
            if (blob->file >= strings || strchr(st_log_text(log, blob->file), '/'))
                return st_fail(error, "blob %zu names a file outside its directory", i);
            const char *name = st_log_text(log, blob->file);
            st_path_set(holder, "%.*s/%s", (int)(strrchr(path, '/') - path), path, name);
            int file = open(holder, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
            bool found = file >= 0 && st_seal_peek(file, &extent);
            if (file >= 0)
                close(file);
            if (!found)
                return st_fail(error, "it shares tensors with %s, which is missing or damaged", name);
        }
        if (blob->offset > extent.size || blob->size > extent.size - blob->offset)
            return st_fail(error, "blob %zu lies outside its file", i);
        blob->offset += extent.offset;
        blob->file = st_log_intern(log, holder);
    }
    return true;
}

/* The format that a reader needs for this file, if it says. A later format may seal files
 * differently, so without a valid seal its own version decides. */
static int version_needed(hid_t file, bool sealed)
{
    int version = 0;
    int oldest_reader = 0;
    if (file < 0 || !read_attribute(file, "format_version", H5T_NATIVE_INT, &version) ||
        !read_attribute(file, "oldest_reader", H5T_NATIVE_INT, &oldest_reader))
        return 0;
    return sealed || oldest_reader > version ? oldest_reader : version;
}

static bool is_self_contained(const st_log *log, st_error *error)
{
    for (size_t i = 0; i < log->blobs.count; i++)
        if (log->blobs.items[i].file)
            return st_fail(error, "blob %zu names another file", i);
    return true;
}

typedef struct {
    st_path path, shown;
    const char *name; /* in its store */
    bool is_lone;
} source;

static bool read_file(st_store *store, const source *from, st_log *log, st_error *error)
{
    struct stat status;
    int descriptor =
        stat(from->path, &status) == 0 ? open(from->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (descriptor < 0) {
        error->damage = errno == ENOENT;
        return st_fail(error, "cannot read %s: %s", from->shown, strerror(errno));
    }
    st_extent extent;
    bool read = st_seal_check(descriptor, &extent, error);
    close(descriptor);

    hid_t file = S_ISREG(status.st_mode) ? H5Fopen(from->path, H5F_ACC_RDONLY, st_schema_get()->access) : -1;
    int needed = version_needed(file, read);
    read = read && needed <= ST_FORMAT_VERSION && (file >= 0 || st_fail(error, "HDF5 cannot open it")) &&
           check_identity(store, file, from->name, error) &&
           (read_tables(file, (size_t)status.st_size, log) || st_fail(error, "its tables cannot be read")) &&
           (!from->is_lone || is_self_contained(log, error)) &&
           locate_blobs(log, from->path, extent, error) && st_log_adopt(log, error);
    if (file >= 0)
        H5Fclose(file);
    if (read)
        return true;
    st_log_free(log);
    if (needed > ST_FORMAT_VERSION)
        return st_fail(error,
                       "%s is in format %d, which is newer than this steptrace (format %d). "
                       "Next: upgrade steptrace",
                       from->shown, needed, ST_FORMAT_VERSION);
    if (from->is_lone)
        return st_fail_damaged(error, "%s is damaged, or is no %s: %s", from->shown, from->name, error->text);
    return st_fail_damaged(error, "%s is damaged: %s", from->shown, error->text);
}

bool st_file_read(st_store *store, const char *name, st_log *log, st_error *error)
{
    source from = {.name = name};
    st_path_set(from.shown, "%s/%s", store->shown, name);
    if (!st_path_set(from.path, "%s/%s", store->root, name))
        return st_fail(error, "cannot read %s: %s", from.shown, strerror(errno));
    return read_file(store, &from, log, error);
}

bool st_lone_file_read(const char *path, const char *kind, st_log *log, st_error *error)
{
    source from = {.name = kind, .is_lone = true};
    if (!st_path_set(from.shown, "%s", path) || !realpath(path, from.path))
        return st_fail(error, "cannot read %s: %s", path, strerror(errno));
    return read_file(&(st_store){0}, &from, log, error);
}
