#include "base/layout.h"
#include "base/value.h"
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

/* Any other kind of dataset could make HDF5 open another file or load a plugin. */
static const char *objection(hid_t dataset)
{
    hid_t properties = H5Dget_create_plist(dataset);
    H5D_layout_t layout = H5Pget_layout(properties);
    const char *why = layout == H5D_VIRTUAL                    ? "is virtual"
                      : H5Pget_external_count(properties) != 0 ? "has external storage"
                      : H5Pget_nfilters(properties) != 0       ? "needs a filter"
                      : layout != H5D_CONTIGUOUS               ? "is not contiguous"
                                                               : NULL;
    H5Pclose(properties);
    return why;
}

/* HDF5 would leave a missing column zero. A later format may add others. */
static bool has_columns(hid_t dataset, hid_t type)
{
    hid_t stored = H5Dget_type(dataset);
    bool is_equal = H5Tequal(stored, type) > 0;
    bool has_all = is_equal || H5Tget_class(stored) == H5T_COMPOUND;
    for (int i = 0; has_all && !is_equal && i < H5Tget_nmembers(type); i++) {
        char *name = H5Tget_member_name(type, (unsigned)i);
        has_all = H5Tget_member_index(stored, name) >= 0;
        H5free_memory(name);
    }
    H5Tclose(stored);
    return has_all;
}

/* Close the dataset unless it is negative, even if this fails. */
static bool open_dataset(hid_t file, const char *name, hid_t type, hid_t *dataset, st_error *error)
{
    H5L_info_t link;
    bool exists = H5Lget_info(file, name, &link, H5P_DEFAULT) >= 0;
    *dataset = exists && link.type == H5L_TYPE_HARD ? H5Dopen2(file, name, H5P_DEFAULT) : H5I_INVALID_HID;
    const char *why = !exists                      ? "is missing"
                      : link.type != H5L_TYPE_HARD ? "is a link"
                      : *dataset < 0               ? "cannot be opened"
                                                   : objection(*dataset);
    why = why || has_columns(*dataset, type) ? why : "has the wrong type";
    return !why || st_fail(error, "its dataset \"%s\" %s", name, why);
}

static uint64_t count_rows(hid_t dataset)
{
    hid_t space = H5Dget_space(dataset);
    hssize_t rows = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    return (uint64_t)rows;
}

/* `room` is what the file has left for tables. */
static bool read_rows(hid_t file, const char *name, hid_t type, void *items, size_t *count, uint64_t *room,
                      st_error *error)
{
    hid_t dataset;
    bool read = open_dataset(file, name, type, &dataset, error);
    uint64_t rows = read ? count_rows(dataset) : 0;
    read = read && (type != st_schema_get()->entry || st_check_table_sizes(rows, 0, error)) &&
           (rows <= *room / H5Tget_size(type) ||
            st_fail(error, "its dataset \"%s\" is larger than the file", name));
    if (read && rows > 0) {
        void *memory = st_allocate(rows, H5Tget_size(type));
        memcpy(items, &memory, sizeof memory);
        *count = rows;
        *room -= rows * H5Tget_size(type);
        read = H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, memory) >= 0 ||
               st_fail(error, "its dataset \"%s\" cannot be read", name);
    }
    if (dataset >= 0)
        H5Dclose(dataset);
    return read;
}

#define READ_TABLE(table, type) \
    (read_rows(file, #table, type, &log->table.items, &log->table.count, &room, error) && \
     (log->table.capacity = log->table.count, true))

static bool read_tables(hid_t file, uint64_t room, st_log *log, st_error *error)
{
    const st_schema *schema = st_schema_get();
    return READ_TABLE(entries, schema->entry) && READ_TABLE(values, schema->value) &&
           READ_TABLE(blobs, schema->blob) && READ_TABLE(layouts, H5T_NATIVE_INT64) &&
           READ_TABLE(strings, H5T_NATIVE_UINT8) &&
           (log->strings.count == 0 || log->strings.items[log->strings.count - 1] == '\0' ||
            st_fail(error, "its last string has no end"));
}

/* We find the bytes by the seal and other readers by the dataset, so the two must agree. */
static bool check_bytes(hid_t file, st_extent extent, st_error *error)
{
    hid_t dataset;
    bool agree =
        open_dataset(file, "bytes", H5T_NATIVE_UINT8, &dataset, error) &&
        ((count_rows(dataset) == extent.size && (!extent.size || H5Dget_offset(dataset) == extent.offset)) ||
         st_fail(error, "its seal misplaces its bytes"));
    if (dataset >= 0)
        H5Dclose(dataset);
    return agree;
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
        return st_fail(error, "it belongs to another run than the trace's " ST_RUN_FILE);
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

/* Text is read where a failure could only be taken for its absence, so it is checked beforehand. */
static bool check_texts(const st_log *log, int descriptor, const char *path, st_error *error)
{
    bool *seen = st_allocate(log->blobs.count, sizeof *seen);
    ST_ARRAY(char) text = {0};
    bool sound = true;
    for (size_t i = 0; sound && i < log->values.count; i++) {
        const st_value *value = &log->values.items[i];
        const st_blob *blob =
            value->item_size == 1 && value->flags & STEPTRACE_STORE && st_value_is_text(log, value)
                ? st_log_blob(log, value->summary.digest)
                : NULL;
        if (!blob || seen[blob - log->blobs.items])
            continue;
        seen[blob - log->blobs.items] = true;
        st_need(ST_RESERVE(text, blob->size));
        if (strcmp(st_log_text(log, blob->file), path) != 0)
            sound = st_blob_read(log, blob, text.items, error);
        else if (!st_read_at(descriptor, text.items, blob->size, blob->offset) ||
                 !st_digest_equal(st_digest_bytes(text.items, blob->size), blob->digest))
            sound = st_fail(error, "stored bytes do not match their digest");
    }
    free(text.items);
    free(seen);
    return sound;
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
        return error->damage ? st_fail(error, "%s is missing", from->shown)
                             : st_fail(error, "cannot read %s: %s", from->shown, strerror(errno));
    }
    st_extent extent;
    bool read = st_seal_check(descriptor, &extent, error);
    hid_t file = S_ISREG(status.st_mode) ? H5Fopen(from->path, H5F_ACC_RDONLY, st_schema_get()->access) : -1;
    int needed = version_needed(file, read);
    read = read && needed <= ST_FORMAT_VERSION && (file >= 0 || st_fail(error, "HDF5 cannot open it")) &&
           check_identity(store, file, from->name, error) &&
           read_tables(file, (uint64_t)status.st_size - extent.size, log, error) &&
           check_bytes(file, extent, error) && (!from->is_lone || is_self_contained(log, error)) &&
           locate_blobs(log, from->path, extent, error) && st_log_adopt(log, error) &&
           check_texts(log, descriptor, from->path, error);
    close(descriptor);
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
