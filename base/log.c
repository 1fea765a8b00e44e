#include "base/log.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(st_entry) == 88 && sizeof(st_value) == 112 && sizeof(st_blob) == 40,
               "frames hold these rows as they are in memory");

void st_log_free(st_log *log)
{
    free(log->entries.items);
    free(log->values.items);
    free(log->blobs.items);
    free(log->strings.items);
    free(log->layouts.items);
    free(log->bytes.items);
    st_map_free(&log->string_index);
    st_map_free(&log->layout_index);
    st_map_free(&log->blob_index);
    *log = (st_log){0};
}

void st_log_clear(st_log *log)
{
    log->entries.count = log->values.count = log->blobs.count = 0;
    log->strings.count = log->layouts.count = log->bytes.count = 0;
    st_map_clear(&log->string_index);
    st_map_clear(&log->layout_index);
    st_map_clear(&log->blob_index);
    log->exhausted = false;
}

static bool succeeded(st_log *log, bool allocated)
{
    log->exhausted |= !allocated;
    return !log->exhausted;
}

st_string st_log_intern(st_log *log, const char *text)
{
    if (!text || !*text)
        return 0;
    size_t size = strlen(text) + 1;
    uint64_t hash = st_hash(text, size, 0);
    size_t at = st_map_get(&log->string_index, hash);
    if (at != ST_NONE && strcmp(log->strings.items + at, text) == 0)
        return (st_string)at;
    if (!succeeded(log, log->strings.count + size < UINT32_MAX && ST_RESERVE(log->strings, size + 1)))
        return 0;
    if (log->strings.count == 0)
        log->strings.items[log->strings.count++] = '\0';
    at = log->strings.count;
    memcpy(log->strings.items + at, text, size);
    log->strings.count += size;
    succeeded(log, st_map_set(&log->string_index, hash, at));
    return (st_string)at;
}

static uint32_t intern_layout(st_log *log, const int64_t *layout, size_t count)
{
    if (count == 0 || !layout)
        return 0;
    size_t size = count * sizeof *layout;
    uint64_t hash = st_hash(layout, size, 0);
    size_t at = st_map_get(&log->layout_index, hash);
    if (at != ST_NONE && at + count <= log->layouts.count && !memcmp(log->layouts.items + at, layout, size))
        return (uint32_t)at;
    if (!succeeded(log, ST_RESERVE(log->layouts, count)))
        return 0;
    at = log->layouts.count;
    memcpy(log->layouts.items + at, layout, size);
    log->layouts.count += count;
    succeeded(log, st_map_set(&log->layout_index, hash, at));
    return (uint32_t)at;
}

void st_log_add_entry(st_log *log, st_entry entry)
{
    entry.first_value = (uint32_t)log->values.count;
    entry.value_count = 0;
    if (!log->exhausted)
        succeeded(log, ST_PUSH(log->entries, entry));
}

void st_log_add_value(st_log *log, st_value value, const int64_t *layout)
{
    value.layout = intern_layout(log, layout, 2 * (size_t)value.dimensions);
    if (!log->exhausted && succeeded(log, log->values.count < UINT32_MAX && ST_PUSH(log->values, value)))
        log->entries.items[log->entries.count - 1].value_count++;
}

void st_log_add_text(st_log *log, uint16_t role, const char *name, const char *text)
{
    size_t size = strlen(text);
    st_value value = {
        .summary.digest = st_digest_bytes(text, size),
        .name = st_log_intern(log, name),
        .dtype = st_log_intern(log, "text"),
        .item = -1,
        .role = role,
        .flags = STEPTRACE_STORE,
        .item_size = 1,
        .dimensions = 1,
    };
    st_log_add_value(log, value, (int64_t[]){(int64_t)size, 1});
    st_log_add_bytes(log, value.summary.digest, text, size);
}

void st_log_add_number(st_log *log, uint16_t role, const char *name, int64_t number)
{
    st_value value = {
        .summary = st_summarise(&(st_tensor){.data = &number, .item_size = sizeof number}, ST_I64, NULL),
        .sample = (double)number,
        .name = st_log_intern(log, name),
        .dtype = st_log_intern(log, "int64"),
        .item = -1,
        .role = role,
        .flags = STEPTRACE_SAMPLED,
        .item_size = sizeof number,
    };
    st_log_add_value(log, value, NULL);
}

const st_blob *st_log_blob(const st_log *log, st_digest digest)
{
    size_t at = st_map_get(&log->blob_index, digest.low);
    return at != ST_NONE && log->blobs.items[at].digest.high == digest.high ? &log->blobs.items[at] : NULL;
}

void st_log_add_blob(st_log *log, st_blob blob)
{
    if (!st_log_blob(log, blob.digest) && succeeded(log, ST_PUSH(log->blobs, blob)))
        succeeded(log, st_map_set(&log->blob_index, blob.digest.low, log->blobs.count - 1));
}

void st_log_add_bytes(st_log *log, st_digest digest, const void *bytes, size_t size)
{
    if (st_log_blob(log, digest) || !succeeded(log, ST_RESERVE(log->bytes, size)))
        return;
    st_log_add_blob(log, (st_blob){.digest = digest, .size = size, .offset = log->bytes.count});
    memcpy(log->bytes.items + log->bytes.count, bytes, size);
    log->bytes.count += size;
}

static st_string copy_string(st_log *log, const st_log *from, st_string string)
{
    return st_log_intern(log, st_log_text(from, string));
}

static void copy_blob(st_log *log, const st_log *from, st_digest digest)
{
    const st_blob *found = st_log_blob(from, digest);
    if (!found)
        return;
    st_blob blob = *found;
    if (blob.file) {
        blob.file = copy_string(log, from, blob.file);
        st_log_add_blob(log, blob);
    } else {
        st_log_add_bytes(log, digest, from->bytes.items ? from->bytes.items + blob.offset : "", blob.size);
    }
}

void st_log_copy_all(st_log *log, const st_log *from)
{
    ST_EACH_ENTRY (entry, from)
        st_log_copy_entry(log, from, entry);
}

void st_log_copy_entry(st_log *log, const st_log *from, const st_entry *entry)
{
    st_entry copy = *entry;
    st_string *strings[] = {&copy.name, &copy.module, &copy.file, &copy.code, &copy.detail, &copy.error};
    for (size_t i = 0; i < ST_COUNT(strings); i++)
        *strings[i] = copy_string(log, from, *strings[i]);
    st_log_add_entry(log, copy);
    ST_EACH_VALUE (value, from, entry) {
        st_value next = *value;
        next.name = copy_string(log, from, value->name);
        next.dtype = copy_string(log, from, value->dtype);
        st_log_add_value(log, next, value->dimensions ? from->layouts.items + value->layout : NULL);
        if (value->flags & STEPTRACE_STORE)
            copy_blob(log, from, value->summary.digest);
    }
}
