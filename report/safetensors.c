#include "base/value.h"
#include "report/json.h"
#include "report/tensors.h"

#include <errno.h>
#include <stdlib.h>

static const char *const dtypes[][2] = {
    {"float64", "F64"},         {"float32", "F32"},   {"float16", "F16"},
    {"bfloat16", "BF16"},       {"int64", "I64"},     {"int32", "I32"},
    {"int16", "I16"},           {"int8", "I8"},       {"uint64", "U64"},
    {"uint32", "U32"},          {"uint16", "U16"},    {"uint8", "U8"},
    {"bool", "BOOL"},           {"complex64", "C64"}, {"float8_e4m3fn", "F8_E4M3"},
    {"float8_e5m2", "F8_E5M2"},
};

static uint64_t size_of(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    return st_tensor_size(&tensor);
}

/* A type that the format lacks is written as bytes, with one more dimension if an element has several. */
static json_object *describe(const st_log *log, const st_value *value, int64_t at)
{
    st_tensor tensor = st_value_tensor(log, value);
    json_object *shape = st_json_integers(tensor.layout, tensor.dimensions);
    const char *dtype = NULL;
    for (size_t i = 0; i < ST_COUNT(dtypes); i++)
        dtype = strcmp(dtypes[i][0], st_log_text(log, value->dtype)) == 0 ? dtypes[i][1] : dtype;
    if (!dtype && value->item_size > 1)
        json_object_array_add(shape, st_json_count(value->item_size));
    return ST_JSON({"dtype", st_json_text(dtype ? dtype : "U8")}, {"shape", shape},
                   {"data_offsets", st_json_integers((int64_t[]){at, at + (int64_t)size_of(log, value)}, 2)});
}

/* Metadata can only be text. */
static json_object *as_text(json_object *object)
{
    json_object *text =
        json_object_new_string(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN));
    json_object_put(object);
    return text;
}

static json_object *describe_layout(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    return as_text(
        ST_JSON({"dtype", st_json_text(st_log_text(log, value->dtype))},
                {"shape", st_json_integers(tensor.layout, tensor.dimensions)},
                {"strides", st_json_integers(tensor.layout + tensor.dimensions, tensor.dimensions)},
                {"offset", json_object_new_int64(value->offset)},
                {"storage", json_object_new_uint64(value->storage)}));
}

/* The stored order is that of falling strides, with broadcast dimensions first: see base/tensor.h. */
static void find_stored_strides(const st_tensor *tensor, int64_t *stored)
{
    const int64_t *strides = tensor->layout + tensor->dimensions;
    for (size_t i = 0; i < tensor->dimensions; i++) {
        uint64_t own = (uint64_t)llabs(strides[i]) - 1;
        stored[i] = 1;
        for (size_t j = 0; j < tensor->dimensions; j++) {
            uint64_t other = (uint64_t)llabs(strides[j]) - 1;
            stored[i] *= other < own || (other == own && j > i) ? tensor->layout[j] : 1;
        }
    }
}

static void put_in_rows(const st_tensor *tensor, const char *stored, char *rows)
{
    int64_t strides[STEPTRACE_MAX_DIMENSIONS];
    int64_t place[STEPTRACE_MAX_DIMENSIONS] = {0};
    find_stored_strides(tensor, strides);
    int64_t at = 0;
    for (uint64_t i = 0, count = st_tensor_count(tensor); i < count; i++) {
        memcpy(rows + i * tensor->item_size, stored + (size_t)at * tensor->item_size, tensor->item_size);
        for (size_t axis = tensor->dimensions; axis-- > 0;) {
            at += strides[axis];
            if (++place[axis] < tensor->layout[axis])
                break;
            at -= strides[axis] * place[axis];
            place[axis] = 0;
        }
    }
}

static bool put(int file, const void *bytes, size_t size, st_error *error)
{
    return st_write_all(file, bytes, size) ||
           st_fail(error, "cannot write: %s. Next: choose another path after -o", strerror(errno));
}

static bool write_value(int file, const st_log *log, const st_value *value, st_error *error)
{
    uint64_t size = size_of(log, value);
    const st_blob *blob = st_log_blob(log, value->summary.digest);
    if (size == 0)
        return true;
    if (!blob || blob->size != size)
        return st_fail_damaged(error, "the bytes of %s do not fit its shape", st_log_text(log, value->name));
    st_tensor tensor = st_value_tensor(log, value);
    char *stored = st_allocate(size, 1);
    char *rows = st_allocate(size, 1);
    bool written = st_blob_read(log, blob, stored, error);
    if (written)
        put_in_rows(&tensor, stored, rows);
    written = written && put(file, rows, size, error);
    free(stored);
    free(rows);
    return written;
}

static int by_falling_item_size(const void *a, const void *b)
{
    const st_value *first = *(const st_value *const *)a;
    const st_value *second = *(const st_value *const *)b;
    return first->item_size != second->item_size ? second->item_size - first->item_size
                                                 : (first > second) - (first < second);
}

/* Wider elements come first and the header is padded, so that every tensor is aligned. */
bool st_write_safetensors(int file, const st_log *values, const st_origin *origin, const st_capture *capture,
                          st_error *error)
{
    size_t count = values->values.count;
    const st_value **order = st_allocate(count, sizeof(const st_value *));
    for (size_t i = 0; i < count; i++)
        order[i] = &values->values.items[i];
    qsort(order, count, sizeof(const st_value *), by_falling_item_size);
    json_object *metadata = ST_JSON(
        {"steptrace",
         as_text(ST_JSON({"step", st_json_count(origin->step)}, {"rank", st_json_count(origin->rank)},
                         {"event", capture ? st_json_event(&capture->replay.log, capture->event) : NULL}))});
    json_object *header = ST_JSON({"__metadata__", metadata});
    for (size_t i = 0, at = 0; i < count; at += size_of(values, order[i++])) {
        const char *name = st_log_text(values, order[i]->name);
        json_object_object_add(header, name, describe(values, order[i], (int64_t)at));
        json_object_object_add(metadata, name, describe_layout(values, order[i]));
    }
    size_t length;
    const char *text = json_object_to_json_string_length(header, JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    uint64_t padded = (length + 7) / 8 * 8;
    bool written = put(file, &padded, sizeof padded, error) && put(file, text, length, error) &&
                   put(file, "       ", padded - length, error);
    for (size_t i = 0; written && i < count; i++)
        written = write_value(file, values, order[i], error);
    json_object_put(header);
    free(order);
    return written;
}
