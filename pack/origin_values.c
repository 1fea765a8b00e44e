/* Tensors under the names by which users ask for them. */
#include "base/text.h"
#include "base/value.h"
#include "pack/origin.h"
#include "store/cursor.h"
#include "store/damage.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>

static void begin(st_log *values)
{
    st_log_add_entry(values, (st_entry){0});
    st_need(!values->exhausted);
}

/* The second of a name, as in the next micro-batch, is NAME@1. The caller frees it. */
static char *make_unique(st_map *counts, const char *name)
{
    uint64_t key = st_hash_text(name, 0);
    size_t before = st_map_get(counts, key);
    st_need(st_map_set(counts, key, before == ST_NONE ? 1 : before + 1));
    return before == ST_NONE ? st_format("%s", name) : st_format("%s@%zu", name, before);
}

static void add_value(st_log *values, const char *name, const st_log *from, const st_value *value)
{
    st_value copy = *value;
    copy.name = st_log_intern(values, name);
    copy.dtype = st_log_intern(values, st_log_text(from, value->dtype));
    st_log_add_value(values, copy, st_value_tensor(from, value).layout);
    const st_blob *blob = st_log_blob(from, value->summary.digest);
    if (blob && blob->file) {
        st_blob link = *blob;
        link.file = st_log_intern(values, st_log_text(from, blob->file));
        st_log_add_blob(values, link);
    } else if (blob) {
        st_log_add_bytes(values, blob->digest, from->bytes.items + blob->offset, blob->size);
    }
    st_need(!values->exhausted);
}

static bool has_bytes(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    return st_log_blob(log, value->summary.digest) || st_tensor_count(&tensor) == 0;
}

void st_name_operands(st_log *values, const st_log *log, const st_entry *event)
{
    st_map counts = {0};
    begin(values);
    ST_EACH_VALUE (value, log, event) {
        if ((value->role != STEPTRACE_READ && value->role != STEPTRACE_WRITE) || !has_bytes(log, value))
            continue;
        char item[16] = "";
        if (value->item >= 0)
            snprintf(item, sizeof item, "[%d]", value->item);
        char *name = st_format("%s/%s%s", value->role == STEPTRACE_READ ? "read" : "wrote",
                               st_log_text(log, value->name), item);
        char *unique = make_unique(&counts, name);
        add_value(values, unique, log, value);
        free(unique);
        free(name);
    }
    st_map_free(&counts);
}

static int64_t member(json_object *object, const char *name)
{
    return json_object_get_int64(json_object_object_get(object, name));
}

/* What a tape loads into a storage before the step, by the number that points and events give that storage.
 */
typedef struct {
    int64_t storage, at;
    const st_value *bytes;
} load;

typedef ST_ARRAY(load) loads;

static loads list_loads(const st_log *tape)
{
    loads found = {0};
    st_map numbers = {0};
    ST_EACH_ENTRY (entry, tape) {
        const char *name = entry->kind == ST_TAPE_ENTRY ? st_log_text(tape, entry->name) : "";
        bool is_load = strcmp(name, "load") == 0 && entry->value_count;
        if (!is_load && strcmp(name, "storage") != 0)
            continue;
        json_object *detail = json_tokener_parse(st_log_text(tape, entry->detail));
        uint64_t id = (uint64_t)member(detail, "storage");
        const char *why = json_object_get_string(json_object_object_get(detail, "why"));
        if (!is_load)
            st_need(st_map_set(&numbers, id, (size_t)member(detail, "number")));
        else if (why && strcmp(why, "start") == 0)
            ST_ADD(found, ((load){(int64_t)st_map_get(&numbers, id), member(detail, "at"),
                                  &tape->values.items[entry->first_value]}));
        json_object_put(detail);
    }
    st_map_free(&numbers);
    return found;
}

static void apply_load(const st_log *tape, const load *piece, char *span, int64_t start, int64_t size)
{
    const st_blob *blob = st_log_blob(tape, piece->bytes->summary.digest);
    if (!blob || piece->at < 0 || piece->at >= start + size)
        return;
    int64_t from = piece->at > start ? piece->at : start;
    int64_t end =
        piece->at + (int64_t)blob->size < start + size ? piece->at + (int64_t)blob->size : start + size;
    char *bytes = from < end ? st_value_bytes(tape, piece->bytes) : NULL;
    if (bytes)
        memcpy(span + (from - start), bytes + (from - piece->at), (size_t)(end - from));
    free(bytes);
}

/* A pack has a tensor only as far as the step read it, which the digest tells. */
static bool assemble(st_log *values, const st_pack *pack, const loads *pieces, const st_value *value)
{
    st_tensor tensor = st_value_tensor(&pack->log, value);
    uint64_t count = st_tensor_count(&tensor);
    uint64_t extent = st_tensor_extent(&tensor);
    bool is_plain = value->storage && count && count <= pack->size && extent <= pack->size &&
                    value->offset >= 0 && value->offset < INT64_MAX >> 20;
    for (size_t i = 0; i < tensor.dimensions; i++)
        is_plain &= tensor.layout[tensor.dimensions + i] >= 0 &&
                    tensor.layout[tensor.dimensions + i] <= (int64_t)pack->size;
    if (!is_plain)
        return false;
    tensor.data = st_allocate(extent, 1);
    for (const load *piece = pieces->items; piece < pieces->items + pieces->count; piece++)
        if (piece->storage == (int64_t)value->storage)
            apply_load(&pack->log, piece, tensor.data, value->offset * value->item_size, (int64_t)extent);
    char *bytes = st_allocate(count, tensor.item_size);
    bool is_whole = st_digest_equal(st_summarise(&tensor, ST_OPAQUE, bytes).digest, value->summary.digest);
    if (is_whole)
        st_log_add_bytes(values, value->summary.digest, bytes, count * tensor.item_size);
    free(bytes);
    free(tensor.data);
    return is_whole;
}

typedef struct {
    st_log *values;
    const char *pattern;
    const st_pack *pack; /* or NULL */
    loads pieces;
    st_map counts;
} collection;

/* Variables and generators are there as they were at the snapshot, and batches from every point. */
static void collect(collection *self, const st_log *log, const st_entry *point)
{
    ST_EACH_VALUE (value, log, point) {
        bool is_data = value->role == STEPTRACE_INPUT || value->flags & STEPTRACE_BATCH;
        if (st_value_is_text(log, value) || is_data == (point->kind == STEPTRACE_SNAPSHOT))
            continue;
        char *name = make_unique(&self->counts, st_log_text(log, value->name));
        bool is_wanted = strcmp(self->pattern, name) == 0 || fnmatch(self->pattern, name, 0) == 0;
        if (is_wanted && (has_bytes(log, value) ||
                          (self->pack && assemble(self->values, self->pack, &self->pieces, value))))
            add_value(self->values, name, log, value);
        free(name);
    }
}

static bool read_stored(st_origin *origin, st_log *snapshot, st_log *records, st_error *error)
{
    const st_rank *rank = st_trace_rank(&origin->trace, origin->rank);
    if (st_rank_has_snapshot(rank, origin->step)
            ? !st_snapshot_read(&origin->trace.store, rank, origin->step, snapshot, error)
            : !st_snapshot_is_not_lost(&origin->trace, rank, origin->step, error))
        return false;
    return st_read_steps(&origin->trace, rank, origin->step, origin->step, records, error) &&
           (records->entries.count ||
            st_fail(error, "step %" PRId64 " was never recorded. Next: steptrace dump %s lists the steps",
                    origin->step, st_quote_path(origin->shown).text));
}

bool st_origin_values(st_origin *origin, const char *pattern, st_log *values, st_error *error)
{
    collection self = {.values = values, .pattern = pattern};
    st_log snapshot = {0};
    st_log records = {0};
    begin(values);
    if (origin->is_pack) {
        self.pack = &origin->pack;
        self.pieces = list_loads(&origin->pack.log);
    }
    bool read = origin->is_pack || read_stored(origin, &snapshot, &records, error);
    const st_log *points = origin->is_pack ? &origin->pack.log : &records;
    ST_EACH_ENTRY (entry, &snapshot)
        collect(&self, &snapshot, entry);
    ST_EACH_ENTRY (entry, points)
        if (st_entry_is_point(entry) && (origin->is_pack || entry->kind != STEPTRACE_SNAPSHOT))
            collect(&self, points, entry);
    st_log_free(&snapshot);
    st_log_free(&records);
    st_map_free(&self.counts);
    free(self.pieces.items);
    return read;
}
