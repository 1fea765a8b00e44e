/* What a log must satisfy before it is written, and before anything reads it. */
#include "base/bounds.h"
#include "base/log.h"

#include <inttypes.h>

/* Leaves room to add and subtract times, sizes and places without overflow. */
#define LARGEST ((int64_t)1 << 62)

static bool is_string(const st_log *log, st_string string)
{
    return string == 0 || string < log->strings.count;
}

static bool is_short(const st_log *log, st_string name)
{
    return log->strings.count - name <= ST_LONGEST_NAME ||
           strnlen(st_log_text(log, name), ST_LONGEST_NAME + 1) <= ST_LONGEST_NAME;
}

static bool check_entry(const st_log *log, size_t index, st_error *error)
{
    const st_entry *entry = &log->entries.items[index];
    if (entry->value_count > ST_MOST_VALUES)
        return st_fail(error, "entry %zu has %" PRIu32 " values, and the limit is %d", index,
                       entry->value_count, ST_MOST_VALUES);
    if (!is_string(log, entry->name) || !is_string(log, entry->module) || !is_string(log, entry->file) ||
        !is_string(log, entry->code) || !is_string(log, entry->detail) || !is_string(log, entry->error) ||
        (uint64_t)entry->first_value + entry->value_count > log->values.count)
        return st_fail(error, "entry %zu points outside its tables", index);
    if (!is_short(log, entry->name) || !is_short(log, entry->module) || !is_short(log, entry->file))
        return st_fail(error, "entry %zu has a name past the limit of %d bytes", index, ST_LONGEST_NAME);
    return (entry->step >= 0 && entry->step < ST_MOST_STEPS && entry->time >= 0 && entry->time < LARGEST) ||
           st_fail(error, "entry %zu has an impossible step or time", index);
}

static bool is_possible(const st_value *value, const int64_t *layouts)
{
    int64_t size = value->item_size;
    for (size_t i = 0; i < value->dimensions; i++) {
        int64_t length = layouts[value->layout + i];
        if (length < 0 || layouts[value->layout + value->dimensions + i] == INT64_MIN ||
            __builtin_mul_overflow(size, length ? length : 1, &size))
            return false;
    }
    return size > 0;
}

static bool check_value(const st_log *log, size_t index, st_error *error)
{
    const st_value *value = &log->values.items[index];
    if (!is_string(log, value->name) || !is_string(log, value->dtype) ||
        value->dimensions > STEPTRACE_MAX_DIMENSIONS ||
        value->layout + 2 * (uint64_t)value->dimensions > log->layouts.count)
        return st_fail(error, "value %zu points outside its tables", index);
    if (!is_short(log, value->name) || !is_short(log, value->dtype))
        return st_fail(error, "value %zu has a name past the limit of %d bytes", index, ST_LONGEST_NAME);
    return is_possible(value, log->layouts.items) ||
           st_fail(error, "value %zu has an impossible shape", index);
}

bool st_check_table_sizes(uint64_t entries, uint64_t bytes, st_error *error)
{
    if (entries > ST_MOST_ENTRIES)
        return st_fail(error, "it has %" PRIu64 " entries, and the limit is %d", entries, ST_MOST_ENTRIES);
    return bytes <= ST_MOST_TABLE_BYTES ||
           st_fail(error, "its tables take %" PRIu64 " bytes, and the limit is %" PRIu64, bytes,
                   ST_MOST_TABLE_BYTES);
}

#define SIZE(table) (log->table.count * sizeof *log->table.items)

bool st_log_check(const st_log *log, st_error *error)
{
    if (!st_check_table_sizes(log->entries.count,
                              SIZE(entries) + SIZE(values) + SIZE(blobs) + SIZE(layouts) + SIZE(strings),
                              error))
        return false;
    if (log->strings.count && log->strings.items[log->strings.count - 1] != '\0')
        return st_fail(error, "its last string has no end");
    uint64_t values = 0;
    for (size_t i = 0; i < log->entries.count; values += log->entries.items[i++].value_count)
        if (!check_entry(log, i, error))
            return false;
    if (values > log->values.count) /* copying them would take far more memory than they do */
        return st_fail(error, "its entries share values");
    for (size_t i = 0; i < log->values.count; i++)
        if (!check_value(log, i, error))
            return false;
    return true;
}

bool st_log_adopt(st_log *log, st_error *error)
{
    if (!st_log_check(log, error))
        return false;
    for (size_t i = 0; i < log->blobs.count; i++) {
        const st_blob *blob = &log->blobs.items[i];
        if (blob->file ? !is_string(log, blob->file) || !*st_log_text(log, blob->file)
                       : blob->offset > log->bytes.count || blob->size > log->bytes.count - blob->offset)
            return st_fail(error, "blob %zu points outside its bytes", i);
        if (!st_map_set(&log->blob_index, blob->digest.low, i))
            return st_fail(error, "out of memory");
    }
    return true;
}
