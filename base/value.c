#include "base/value.h"

#include "base/files.h"
#include "base/leaf.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CHECKED_AT_ONCE = 8 * ST_LEAF_SIZE
};

st_tensor st_value_tensor(const st_log *log, const st_value *value)
{
    const int64_t *layout = value->dimensions ? log->layouts.items + value->layout : NULL;
    return (st_tensor){NULL, value->item_size, value->dimensions, layout};
}

st_number st_value_number(const st_log *log, const st_value *value)
{
    return st_number_of(st_log_text(log, value->dtype));
}

bool st_value_is_text(const st_log *log, const st_value *value)
{
    return strcmp(st_log_text(log, value->dtype), "text") == 0;
}

static bool is_named(const st_log *log, const st_value *value, uint16_t role, const char *name)
{
    return value->role == role && strcmp(st_log_text(log, value->name), name) == 0;
}

const st_value *st_value_find(const st_log *log, const st_entry *entry, uint16_t role, const char *name)
{
    if (!entry)
        return NULL;
    ST_EACH_VALUE (value, log, entry)
        if (is_named(log, value, role, name))
            return value;
    return NULL;
}

const st_value *st_value_twin(const st_log *log, const st_entry *entry, const st_log *other,
                              const st_value *value, size_t position)
{
    /* Twins are nearly always at the same position or just after it. */
    const char *name = st_log_text(other, value->name);
    for (size_t i = 0; i < entry->value_count; i++) {
        const st_value *twin = &log->values.items[entry->first_value + (position + i) % entry->value_count];
        if (twin->item == value->item && is_named(log, twin, value->role, name))
            return twin;
    }
    return NULL;
}

int64_t st_value_integer(const st_log *log, const st_entry *entry, uint16_t role, const char *name,
                         int64_t missing)
{
    const st_value *value = st_value_find(log, entry, role, name);
    return value && value->flags & STEPTRACE_SAMPLED && fabs(value->sample) < 0x1p62 ? (int64_t)value->sample
                                                                                     : missing;
}

bool st_blob_read_part(const st_log *log, const st_blob *blob, uint64_t start, size_t size, void *to,
                       st_error *error)
{
    const char *path = st_log_text(log, blob->file);
    if (!*path) {
        if (size)
            memcpy(to, log->bytes.items + blob->offset + start, size);
        return true;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool whole = file >= 0 && st_read_at(file, to, size, blob->offset + start);
    int cause = errno;
    if (file >= 0)
        close(file);
    return whole || st_fail_damaged(error, "cannot read %s: %s", path, strerror(cause));
}

static bool has_digest(const st_log *log, const st_blob *blob, st_digest found, st_error *error)
{
    return st_digest_equal(found, blob->digest) ||
           st_fail_damaged(error, "%s is damaged: stored bytes do not match their digest",
                           blob->file ? st_log_text(log, blob->file) : "a spool");
}

bool st_blob_read(const st_log *log, const st_blob *blob, void *to, st_error *error)
{
    return st_blob_read_part(log, blob, 0, blob->size, to, error) &&
           has_digest(log, blob, st_digest_bytes(to, blob->size), error);
}

/* `piece` has room for the padding. */
static void hash_leaves(char *piece, size_t size, st_leaf *leaves)
{
    memset(piece + size, 0, st_leaf_padded(size) - size);
    for (size_t at = 0; at < size; at += ST_LEAF_SIZE)
        st_leaf_baseline(piece + at, size - at < ST_LEAF_SIZE ? size - at : ST_LEAF_SIZE, ST_OPAQUE,
                         leaves++);
}

bool st_blob_check(const st_log *log, const st_blob *blob, st_error *error)
{
    size_t most = blob->size < CHECKED_AT_ONCE ? blob->size : CHECKED_AT_ONCE;
    char *piece = malloc(st_leaf_padded(most) | 1);
    st_leaf *leaves = calloc(blob->size / ST_LEAF_SIZE + 1, sizeof *leaves);
    bool sound = (piece && leaves) || st_fail(error, "out of memory");
    for (uint64_t at = 0; sound && at < blob->size; at += most) {
        size_t size = blob->size - at < most ? blob->size - at : most;
        sound = st_blob_read_part(log, blob, at, size, piece, error);
        if (sound)
            hash_leaves(piece, size, leaves + at / ST_LEAF_SIZE);
    }
    sound = sound &&
            has_digest(log, blob, st_summarise_leaves(leaves, sizeof *leaves, blob->size, 1).digest, error);
    free(leaves);
    free(piece);
    return sound;
}

bool st_blobs_check(const st_log *log, st_error *error)
{
    for (size_t i = 0; i < log->blobs.count; i++)
        if (!st_blob_check(log, &log->blobs.items[i], error))
            return false;
    return true;
}

char *st_value_bytes(const st_log *log, const st_value *value)
{
    const st_blob *blob = value ? st_log_blob(log, value->summary.digest) : NULL;
    char *bytes = blob && blob->size < SIZE_MAX ? malloc(blob->size + 1) : NULL;
    st_error ignored = {0};
    if (!bytes || !st_blob_read(log, blob, bytes, &ignored)) {
        free(bytes);
        return NULL;
    }
    bytes[blob->size] = '\0';
    return bytes;
}

static double relative(double a, double b)
{
    return a == b ? 0 : fabs(a - b) / fmax(fabs(a), fabs(b));
}

double st_value_distance(const st_value *a, const st_value *b)
{
    if (!st_non_finite(&a->summary) != !st_non_finite(&b->summary))
        return INFINITY;
    return fmax(relative(a->summary.norm, b->summary.norm), relative(a->summary.peak, b->summary.peak));
}

bool st_value_same(const st_log *a_log, const st_value *a, const st_log *b_log, const st_value *b)
{
    st_tensor first = st_value_tensor(a_log, a);
    st_tensor second = st_value_tensor(b_log, b);
    if (!st_tensor_same_shape(&first, &second) || !st_log_same_text(a_log, a->dtype, b_log, b->dtype))
        return false;
    if (st_tensor_same_order(&first, &second))
        return st_digest_equal(a->summary.digest, b->summary.digest);
    return st_value_distance(a, b) < 1e-12;
}
