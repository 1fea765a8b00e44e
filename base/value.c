#include "base/value.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

bool st_blob_read(const st_log *log, const st_blob *blob, void *to, st_error *error)
{
    const char *path = st_log_text(log, blob->file);
    if (*path) {
        int file = open(path, O_RDONLY | O_CLOEXEC);
        bool whole = file >= 0 && st_read_at(file, to, blob->size, blob->offset);
        int cause = errno;
        if (file >= 0)
            close(file);
        if (!whole)
            return st_fail_damaged(error, "cannot read %s: %s", path, strerror(cause));
    } else if (blob->size) {
        memcpy(to, log->bytes.items + blob->offset, blob->size);
    }
    if (!st_digest_equal(st_digest_bytes(to, blob->size), blob->digest))
        return st_fail_damaged(error, "%s is damaged: stored bytes do not match their digest",
                               *path ? path : "a spool");
    return true;
}

bool st_blobs_check(const st_log *log, st_error *error)
{
    bool sound = true;
    for (size_t i = 0; sound && i < log->blobs.count; i++) {
        void *bytes = malloc(log->blobs.items[i].size | 1);
        sound =
            bytes ? st_blob_read(log, &log->blobs.items[i], bytes, error) : st_fail(error, "out of memory");
        free(bytes);
    }
    return sound;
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
    if (!st_tensor_same_shape(&first, &second) ||
        strcmp(st_log_text(a_log, a->dtype), st_log_text(b_log, b->dtype)) != 0)
        return false;
    if (st_tensor_same_order(&first, &second))
        return st_digest_equal(a->summary.digest, b->summary.digest);
    return st_value_distance(a, b) < 1e-12;
}
