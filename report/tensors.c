#include "report/tensors.h"

#include "base/value.h"
#include "report/json.h"
#include "report/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static st_numbers list_ranks(const st_origin *origin)
{
    st_numbers ranks = {0};
    for (size_t i = 0; i < origin->trace.ranks.count; i++)
        ST_ADD(ranks, origin->trace.ranks.items[i].number);
    if (origin->is_pack)
        ST_ADD(ranks, origin->rank);
    return ranks;
}

static const char *role_of(const st_value *value)
{
    return value->role == STEPTRACE_READ    ? "read"
           : value->role == STEPTRACE_WRITE ? "write"
           : value->flags & STEPTRACE_BATCH ? "input"
                                            : st_role_name(value->role);
}

static void print_steps(const st_origin *origin, const st_step_rows *rows)
{
    st_numbers ranks = list_ranks(origin);
    st_line(stdout, "%s has %s. The steps of rank %" PRId64 ":", origin->shown,
            st_show_ranks(ranks.items, ranks.count).text, origin->rank);
    free(ranks.items);
    for (const st_step_row *row = rows->items; row < rows->items + rows->count; row++) {
        printf("%7" PRId64, row->step);
        if (row->losses)
            printf("  loss %.8g", row->loss);
        printf("%s%s\n", row->has_snapshot ? "  (snapshot)" : "", row->is_finished ? "" : "  (unfinished)");
    }
}

static void print_values(const st_log *log)
{
    ST_EACH_VALUE (value, log, log->entries.items)
        st_line(stdout, "  %s  %s, %s%s", st_log_text(log, value->name), st_show_type(log, value).text,
                role_of(value), st_non_finite(&value->summary) ? ", not finite" : "");
}

static void print_capture(const st_origin *origin, const st_capture *capture)
{
    const st_replay *replay = &capture->replay;
    char *event = capture->event ? st_describe_event(&replay->log, capture->event) : NULL;
    if (event)
        st_line(stdout, "The event is %s, in step %" PRId64 " on rank %" PRId64 ".", event, origin->step,
                origin->rank);
    free(event);
    st_print_fidelity(stdout, replay->fidelity, NULL);
    if (replay->fidelity == ST_DIVERGED)
        st_line(stdout, "First difference: %s.", replay->comparison.difference);
    st_print_lines(stdout, &replay->notes);
}

static void print_text(const st_origin *origin, const st_extract *extract)
{
    if (extract->steps)
        print_steps(origin, extract->steps);
    if (extract->events)
        st_text_reporter.events(origin->step, extract->events);
    if (extract->values && extract->output)
        st_line(stdout, "Wrote %s:", extract->output);
    else if (extract->values)
        printf("Step %" PRId64 ", rank %" PRId64 ":\n", origin->step, origin->rank);
    if (extract->values)
        print_values(extract->values);
    if (extract->capture)
        print_capture(origin, extract->capture);
    if (!extract->script)
        return;
    char *command = st_quote((const char *[]){"python", extract->script, NULL});
    st_line(stdout, "Wrote %s. It holds the operator's tensors, which may be weights or training data.",
            extract->output);
    st_line(stdout, "Next: %s", command);
    free(command);
}

/* JSON has no word for a loss that is not finite. */
static json_object *loss_of(const st_step_row *row)
{
    if (!row->losses || isfinite(row->loss))
        return row->losses ? json_object_new_double(row->loss) : NULL;
    return st_json_text(isnan(row->loss) ? "nan" : row->loss > 0 ? "inf" : "-inf");
}

static json_object *steps_json(const st_step_rows *rows)
{
    json_object *list = json_object_new_array();
    for (const st_step_row *row = rows->items; row < rows->items + rows->count; row++)
        json_object_array_add(list, ST_JSON({"step", st_json_count(row->step)}, {"loss", loss_of(row)},
                                            {"snapshot", json_object_new_boolean(row->has_snapshot)},
                                            {"finished", json_object_new_boolean(row->is_finished)}));
    return list;
}

static json_object *values_json(const st_log *log)
{
    json_object *list = json_object_new_array();
    ST_EACH_VALUE (value, log, log->entries.items) {
        st_tensor tensor = st_value_tensor(log, value);
        json_object_array_add(
            list, ST_JSON({"name", st_json_text(st_log_text(log, value->name))},
                          {"role", st_json_text(role_of(value))},
                          {"dtype", st_json_text(st_log_text(log, value->dtype))},
                          {"shape", st_json_integers(tensor.layout, tensor.dimensions)},
                          {"non_finite", st_json_count((int64_t)st_non_finite(&value->summary))}));
    }
    return list;
}

static void print_json(const st_origin *origin, const st_extract *extract)
{
    const st_capture *capture = extract->capture;
    st_numbers ranks = list_ranks(origin);
    ST_JSON_PRINT(
        {"ranks", st_json_integers(ranks.items, ranks.count)}, {"rank", st_json_count(origin->rank)},
        {"step", st_json_count(origin->step)}, {"steps", extract->steps ? steps_json(extract->steps) : NULL},
        {"tensors", extract->values ? values_json(extract->values) : NULL},
        {"list", extract->events ? st_json_events(extract->events, origin->step) : NULL},
        {"event", capture && capture->event ? st_json_event(&capture->replay.log, capture->event) : NULL},
        {"replay", capture ? st_json_replay(origin->step, &capture->replay, false) : NULL},
        {"output", st_json_text(extract->output)}, {"script", st_json_text(extract->script)});
    free(ranks.items);
}

void st_report_extract(const st_reporter *reporter, const st_origin *origin, const st_extract *extract)
{
    (reporter == &st_json_reporter ? print_json : print_text)(origin, extract);
}
