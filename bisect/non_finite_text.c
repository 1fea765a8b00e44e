/* Puts the cause of a non-finite number into words. */
#include "base/text.h"
#include "base/value.h"
#include "bisect/non_finite.h"

#include <inttypes.h>
#include <json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *badness(const st_value *value)
{
    const st_summary *summary = &value->summary;
    if (value->flags & STEPTRACE_SAMPLED && !isfinite(value->sample))
        return isnan(value->sample) ? "NaN" : value->sample > 0 ? "inf" : "-inf";
    return summary->nans ? "NaN" : summary->positive_infinities ? "inf" : "-inf";
}

/* " at [3]", or nothing for a scalar. */
static st_short place_of(const st_log *log, const st_value *value)
{
    st_tensor tensor = st_value_tensor(log, value);
    int64_t coordinates[STEPTRACE_MAX_DIMENSIONS];
    st_tensor_coordinates(&tensor, value->summary.first_bad, coordinates);
    st_short place = {""};
    if (tensor.dimensions)
        snprintf(place.text, sizeof place.text, " at %.240s",
                 st_show_list(coordinates, tensor.dimensions).text);
    return place;
}

static char *describe_operands(const st_flow *flow, const st_entry *entry, const st_value *write)
{
    const st_log *log = flow->log;
    char *text = st_format("%s", "");
    size_t count = 0;
    ST_EACH_VALUE (read, log, entry) {
        if (!st_flow_feeds(read, write) || st_value_number(log, read) == ST_OPAQUE ||
            st_flow_is_leftover(flow, read) || ++count > 4)
            continue;
        bool sampled = read->flags & STEPTRACE_SAMPLED;
        char *longer = st_format("%s%s %s %s %g", text, count > 1 ? "," : ":", st_log_text(log, read->name),
                                 sampled ? "=" : "reaches", sampled ? read->sample : read->summary.peak);
        free(text);
        text = longer;
    }
    return text;
}

static void note_batch(st_finding *finding, const st_taint *taint, st_cause cause)
{
    const st_log *log = taint->flow.log;
    const st_value *largest = NULL;
    ST_EACH_VALUE (read, log, cause.entry)
        if (st_flow_feeds(read, cause.value) && (!largest || read->summary.peak > largest->summary.peak))
            largest = read;
    const st_value *batch = largest ? st_flow_batch_source(&taint->flow, largest) : NULL;
    /* Only a batch that is about as large explains an overflow. */
    if (batch && !cause.value->summary.nans && st_number_is_float(st_value_number(log, batch)) &&
        batch->summary.peak > largest->summary.peak / 4)
        ST_ADD(finding->details, st_format("its largest input comes from %s, which reaches %g",
                                           st_log_text(log, batch->name), batch->summary.peak));
}

static const char *first_nan(json_object *members)
{
    json_object_object_foreach(members, name, node)
    {
        json_object *tag =
            json_object_is_type(node, json_type_array) ? json_object_array_get_idx(node, 0) : NULL;
        if (tag && strcmp(json_object_get_string(tag), "nan") == 0)
            return name;
    }
    return NULL;
}

/* The optimizer hands its settings to operators as plain numbers. */
static void note_hyperparameter(st_finding *finding, const st_log *log, const st_entry *event)
{
    ST_EACH_ENTRY (point, log) {
        if (point->step != event->step || point->kind != STEPTRACE_UPDATE)
            continue;
        ST_EACH_VALUE (value, log, point) {
            char *tree = value->role == STEPTRACE_HYPERPARAMETER && st_value_is_text(log, value)
                             ? st_value_bytes(log, value)
                             : NULL;
            json_object *members = tree ? json_tokener_parse(tree) : NULL;
            const char *name = json_object_is_type(members, json_type_object) ? first_nan(members) : NULL;
            if (name)
                ST_ADD(finding->details, st_format("%s is NaN in %s", name, st_log_text(log, value->name)));
            json_object_put(members);
            free(tree);
        }
    }
}

static st_finding describe_operator(const st_taint *taint, st_cause cause)
{
    const st_log *log = taint->flow.log;
    const st_value *write = cause.value;
    bool masked = false;
    ST_EACH_VALUE (read, log, cause.entry)
        masked |= st_flow_feeds(read, write) && st_non_finite(&read->summary) &&
                  !st_flow_is_leftover(&taint->flow, read);
    char *operands = describe_operands(&taint->flow, cause.entry, write);
    bool is_given_nan = st_is_given_nan(log, cause.entry);
    const char *source = masked         ? "a mask's infinities"
                         : is_given_nan ? "a Python number that is NaN, and finite tensors"
                                        : "finite inputs";
    char *summary =
        st_format("wrote %s%s from %s%s", badness(write), place_of(log, write).text, source, operands);
    free(operands);
    st_finding finding = st_finding_at("non_finite", log, cause.entry, summary);
    st_tensor tensor = st_value_tensor(log, write);
    ST_ADD(finding.details,
           st_format("the result is %s%s, with %" PRIu64 " of %" PRIu64 " not finite",
                     st_log_text(log, write->dtype), st_show_list(tensor.layout, tensor.dimensions).text,
                     st_non_finite(&write->summary), st_tensor_count(&tensor)));
    if (cause.entry->detail && cause.entry->kind != STEPTRACE_KERNEL)
        ST_ADD(finding.details,
               st_format("its other arguments: %.300s", st_log_text(log, cause.entry->detail)));
    if (cause.entry->phase == STEPTRACE_PHASE_BACKWARD && cause.entry->kind == STEPTRACE_OPERATOR)
        ST_ADD(finding.details, st_format("this is the backward pass of the line above"));
    if (is_given_nan && cause.entry->phase == STEPTRACE_PHASE_UPDATE)
        note_hyperparameter(&finding, log, cause.entry);
    note_batch(&finding, taint, cause);
    const st_value *name = st_flow_name(&taint->flow, write, false);
    name = !name && write->flags & STEPTRACE_SCANNED ? write : name;
    finding.tensor = name ? st_format("%s", st_log_text(log, name->name)) : NULL;
    return finding;
}

static st_finding describe_data(const st_taint *taint, st_cause cause)
{
    const st_log *log = taint->flow.log;
    const char *name = cause.value ? st_log_text(log, cause.value->name) : "a value from outside PyTorch";
    char *summary;
    if (cause.kind == ST_CAUSE_UNSEEN)
        summary =
            st_format("%s is not finite here, though no operator wrote that: NumPy or native code did", name);
    else if (cause.kind >= ST_CAUSE_EARLIER)
        summary = st_format("%s was not finite already before the replayed steps", name);
    else if (cause.value)
        summary = st_format("%s holds %s%s, which came in with the data: no operator computed it", name,
                            badness(cause.value), place_of(log, cause.value).text);
    else
        summary = st_format("%s brings in a number that is not finite: no operator computed it", name);
    /* The entry only received it. */
    st_entry reader = *cause.entry;
    reader.kind = STEPTRACE_CALL;
    st_finding finding = st_finding_at("non_finite", log, &reader, summary);
    finding.tensor = cause.value ? st_format("%s", name) : NULL;
    if (st_entry_is_work(cause.entry))
        ST_ADD(finding.details, st_format("%s is the first to use it", st_log_text(log, cause.entry->name)));
    return finding;
}

st_finding st_describe_cause(const st_taint *taint, st_cause cause)
{
    if (cause.kind == ST_CAUSE_UNWRITTEN)
        return st_finding_at("uninitialised_read", taint->flow.log, cause.entry,
                             st_format("allocated memory of which a part was read before anything wrote it"));
    bool was_written = cause.value && cause.value->role == STEPTRACE_WRITE;
    return was_written ? describe_operator(taint, cause) : describe_data(taint, cause);
}
