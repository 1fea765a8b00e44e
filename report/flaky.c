#include "report/flaky.h"

#include "report/json.h"
#include "report/text.h"

#include <inttypes.h>
#include <math.h>

static void print_way(const st_way *way)
{
    const st_symptom *symptom = &way->symptom;
    st_line(stdout, "%5" PRId64 " %s%s%s: %.*s", way->count, symptom->kind, symptom->rank < 0 ? "" : " on ",
            symptom->rank < 0 ? "" : st_show_ranks(&symptom->rank, 1).text,
            (int)strcspn(symptom->message, "\n"), symptom->message);
    if (symptom->source.file)
        st_line(stdout, "        %s:%d   %s", symptom->source.file, symptom->source.line,
                symptom->source.code);
}

static void print_text(const st_flakiness *result)
{
    if (result->passes + result->failures)
        st_heading(stdout, result->failures ? ST_ALARMING : ST_STRONG,
                   "Step %" PRId64 " failed in %" PRId64 " of %" PRId64
                   " repeats. With 95%% confidence, its failure rate is %g%% to %g%%.",
                   result->step, result->failures, result->failures + result->passes,
                   floor(1000 * result->least) / 10, ceil(1000 * result->most) / 10);
    for (size_t i = 0; i < result->ways.count; i++)
        print_way(&result->ways.items[i]);
    st_print_verdict(stdout, &result->verdict);
}

static void print_json(const st_flakiness *result)
{
    json_object *ways = json_object_new_array();
    for (size_t i = 0; i < result->ways.count; i++) {
        const st_way *way = &result->ways.items[i];
        json_object_array_add(
            ways, ST_JSON({"count", st_json_count(way->count)}, {"symptom", st_json_symptom(&way->symptom)},
                          {"chance", way->chance < 0 ? NULL : json_object_new_double(way->chance)}));
    }
    json_object *rate = ST_JSON({"least", json_object_new_double(result->least)},
                                {"most", json_object_new_double(result->most)});
    st_json_print(ST_JSON_EXTEND(st_json_verdict(&result->verdict), {"step", st_json_count(result->step)},
                                 {"repeats", st_json_count(result->passes + result->failures)},
                                 {"passes", st_json_count(result->passes)},
                                 {"failures", st_json_count(result->failures)},
                                 {"astray", st_json_count(result->astray)}, {"rate", rate}, {"ways", ways}));
}

void st_report_flakiness(const st_reporter *reporter, const st_flakiness *result)
{
    (reporter == &st_json_reporter ? print_json : print_text)(result);
}
