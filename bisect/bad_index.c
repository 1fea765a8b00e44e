#include "bisect/bad_index.h"

#include "base/text.h"
#include "base/value.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <json.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    FIRST_AXIS,
    GIVEN_AXIS,
    CLASS_AXIS,
    LIST_AXIS,
    ALL_ELEMENTS
} limit_rule;

typedef struct {
    const char *operators, *indices, *table;
    limit_rule limit;
    bool wraps; /* negative indices count from the end */
} index_rule;

static const index_rule rules[] = {
    {"aten.@(embedding|_embedding_bag|_embedding_bag_forward_only|embedding_renorm_)", "indices",
     "@(weight|self)", FIRST_AXIS, false},
    {"aten.@(index_select|index_add|index_copy|index_reduce|gather|scatter|scatter_add|scatter_reduce)?(_)",
     "index", "self", GIVEN_AXIS, false},
    {"aten.index_fill?(_)", "index", "self", GIVEN_AXIS, true},
    {"aten.@(nll_loss_forward|nll_loss2d_forward|multi_margin_loss)", "target", "self", CLASS_AXIS, false},
    {"aten.@(index|index_put|_index_put_impl|_unsafe_index)?(_)", "indices", "self", LIST_AXIS, true},
    {"aten.@(take|put)?(_)", "index", "self", ALL_ELEMENTS, true},
};

typedef struct {
    int64_t low, limit, ignored;
} index_range;

static int64_t scalar_argument(const st_log *log, const st_entry *entry, const char *name, int64_t missing)
{
    json_object *scalars = json_tokener_parse(st_log_text(log, entry->detail));
    json_object *found = json_object_object_get(scalars, name);
    int64_t number = json_object_is_type(found, json_type_int) ? json_object_get_int64(found) : missing;
    json_object_put(scalars);
    return number;
}

static bool is_mask(const st_log *log, const st_value *value)
{
    return strcmp(st_log_text(log, value->dtype), "bool") == 0;
}

static int64_t axis_of(const st_log *log, const st_entry *entry, const index_rule *rule,
                       const st_value *table, const st_value *indices)
{
    int64_t axis = rule->limit == CLASS_AXIS ? table->dimensions > 1 : 0;
    if (rule->limit == GIVEN_AXIS)
        axis = scalar_argument(log, entry, "dim", 0);
    if (rule->limit == LIST_AXIS) {
        axis = indices->item;
        ST_EACH_VALUE (mask, log, entry) /* a mask takes up as many axes as it has */
            if (mask->item >= 0 && mask->item < indices->item && is_mask(log, mask))
                axis += mask->dimensions - 1;
    }
    return axis < 0 ? axis + table->dimensions : axis;
}

/* Finds the first element outside the range, or with `outside` clear the first inside it. */
static bool search(const st_log *log, const st_value *value, index_range range, bool outside, int64_t *number,
                   st_short *place)
{
    st_tensor tensor = st_value_tensor(log, value);
    st_number format = st_value_number(log, value);
    const st_blob *blob = st_log_blob(log, value->summary.digest);
    char *bytes = blob && format != ST_OPAQUE && value->item_size == st_number_size(format)
                      ? st_value_bytes(log, value)
                      : NULL;
    bool found = false;
    for (uint64_t i = 0; bytes && !found && i < blob->size / value->item_size; i++) {
        double element = st_number_read(format, bytes + i * value->item_size);
        found = element != (double)range.ignored &&
                (element >= (double)range.low && element < (double)range.limit) != outside;
        if (!found)
            continue;
        int64_t coordinates[STEPTRACE_MAX_DIMENSIONS];
        st_tensor_coordinates(&tensor, i, coordinates);
        *place = st_show_list(coordinates, tensor.dimensions);
        *number = element >= 0x1p63 ? INT64_MAX : (int64_t)element;
        if (format == ST_I64) /* a double rounds the large ones */
            memcpy(number, bytes + i * value->item_size, sizeof *number);
    }
    free(bytes);
    return found;
}

static char *place_in_batch(const st_flow *flow, const st_value *indices, const st_log *records,
                            int64_t index)
{
    const st_value *batch = st_flow_batch_source(flow, indices);
    const st_entry *point = batch ? st_flow_owner(flow, batch) : NULL;
    if (!point || index == INT64_MAX)
        return NULL;
    const char *name = st_log_text(flow->log, batch->name);
    const st_value *stored =
        st_value_find(records, st_find_point(records, point->step, point->ordinal), batch->role, name);
    st_short place;
    if (!stored ||
        !search(records, stored, (index_range){index, index + 1, index + 1}, false, &index, &place))
        return NULL;
    return st_format("%s%s", name, place.text);
}

static bool check_indices(const st_flow *flow, const st_entry *entry, const index_rule *rule,
                          const st_value *table, const st_value *indices, const st_log *records,
                          st_finding *finding)
{
    const st_log *log = flow->log;
    st_tensor shape = st_value_tensor(log, table);
    int64_t axis = axis_of(log, entry, rule, table, indices);
    if (axis < 0 || axis >= table->dimensions)
        return false;
    index_range range = {.limit = rule->limit == ALL_ELEMENTS ? (int64_t)st_tensor_count(&shape)
                                                              : shape.layout[axis]};
    range.low = rule->wraps ? -range.limit : 0;
    range.ignored = scalar_argument(log, entry, "ignore_index", 0);
    int64_t index = 0;
    st_short place;
    if (!search(log, indices, range, true, &index, &place))
        return false;
    char *in_batch = place_in_batch(flow, indices, records, index);
    char *summary =
        st_format("index %" PRId64 " is out of range: the limit is %" PRId64 ", and it is %s%s%s", index,
                  range.limit, in_batch ? "batch element " : st_log_text(log, indices->name),
                  in_batch ? in_batch : place.text, in_batch ? "" : ", which no batch holds as such");
    *finding = st_finding_at("bad_index", log, entry, summary);
    const st_value *name = st_flow_name(flow, table, false);
    ST_ADD(finding->details,
           st_format("%s%s indexes %s, of shape %s", st_log_text(log, indices->name), place.text,
                     st_log_text(log, name && name->role <= STEPTRACE_BUFFER ? name->name : table->name),
                     st_show_list(shape.layout, shape.dimensions).text));
    finding->tensor = in_batch;
    return true;
}

bool st_find_bad_index(const st_flow *flow, const st_entry *failed, const st_log *records,
                       st_finding *finding)
{
    const st_log *log = flow->log;
    const index_rule *rule = NULL;
    for (size_t i = 0; i < ST_COUNT(rules) && !rule; i++)
        if (fnmatch(rules[i].operators, st_log_text(log, failed->name), FNM_EXTMATCH) == 0)
            rule = &rules[i];
    const st_value *table = NULL;
    ST_EACH_VALUE (value, log, failed)
        if (rule && !table && fnmatch(rule->table, st_log_text(log, value->name), FNM_EXTMATCH) == 0)
            table = value;
    ST_EACH_VALUE (value, log, failed)
        if (table && strcmp(st_log_text(log, value->name), rule->indices) == 0 && !is_mask(log, value) &&
            st_number_is_integer(st_value_number(log, value)) &&
            check_indices(flow, failed, rule, table, value, records, finding))
            return true;
    return false;
}
