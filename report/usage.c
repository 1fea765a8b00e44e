#include "report/usage.h"

#include "base/text.h"
#include "report/json.h"

#include <inttypes.h>

static double overhead_aim(const st_costs *costs)
{
    return (double)costs->overhead_budget / 1e6;
}

enum {
    MOST_STRETCHES = 6
};

static double seconds_for(const st_usage *usage, int64_t rolled)
{
    return (double)(rolled + 1) * (double)usage->costs.step_time / ST_SECOND;
}

static void print_costs(const st_usage *usage)
{
    const st_costs *costs = &usage->costs;
    if (costs->elapsed)
        printf("Overhead:  snapshots %.2f%% of the job's time, records at least %.2f%%\n",
               100 * st_usage_part(usage, costs->snapshots),
               100 * st_usage_part(usage, costs->records + costs->waiting));
    double aim = overhead_aim(costs);
    if (aim > 0 && st_usage_part(usage, costs->snapshots) > 2 * aim)
        printf("           the aim for snapshots is %g%%, but a run's first steps and a small disk budget "
               "force more\n",
               100 * aim);
    printf("Memory:    %s for snapshots in a rank", st_show_size((uint64_t)costs->memory).text);
    if (costs->memory_budget)
        printf(", of a budget of %s", st_show_size((uint64_t)costs->memory_budget).text);
    if (costs->streamed)
        printf("; %" PRId64 " did not fit, and went to the disk while the job waited", costs->streamed);
    putchar('\n');
}

static void print_disk(const st_usage *usage)
{
    printf("Disk:      %s", st_show_size(usage->total_bytes).text);
    if (usage->disk_budget)
        printf(" of a budget of %s", st_show_size(usage->disk_budget).text);
    printf(": %s of snapshots, %s of records\n", st_show_size(usage->snapshot_bytes).text,
           st_show_size(usage->record_bytes).text);
    if (usage->digests_only || usage->dropped)
        printf("           to keep within it, %" PRId64 " old steps kept only their digests, and %" PRId64
               " were dropped\n",
               usage->digests_only, usage->dropped);
    if (usage->costs.refused)
        printf("           snapshots that did not fit in it: %" PRId64 "\n", usage->costs.refused);
}

static void print_stretch(const st_usage *usage, const st_stretch *stretch, const char *label)
{
    if (stretch->first == stretch->last)
        printf("%-10s step %" PRId64, label, stretch->first);
    else
        printf("%-10s steps %" PRId64 " to %" PRId64, label, stretch->first, stretch->last);
    if (stretch->most_rolled)
        printf(", after running at most %" PRId64 " more", stretch->most_rolled);
    if (usage->costs.step_time)
        printf(" (within %s of start-up)", st_show_duration(seconds_for(usage, stretch->most_rolled)).text);
    putchar('\n');
}

void st_print_usage(st_trace *trace, const st_outcome *outcome)
{
    st_usage usage = st_usage_of(trace, outcome);
    size_t count = usage.replayable.count;
    size_t first = count > MOST_STRETCHES ? count - MOST_STRETCHES : 0;
    for (size_t i = first; i < count; i++)
        print_stretch(&usage, &usage.replayable.items[i], i == first ? "Replay:" : "");
    if (first)
        printf("           and %zu earlier stretches, which --json lists\n", first);
    if (usage.has_costs)
        print_costs(&usage);
    print_disk(&usage);
    st_usage_free(&usage);
}

static json_object *known(int64_t number)
{
    return st_json_count(number ? number : -1);
}

static json_object *json_overhead(const st_usage *usage)
{
    const st_costs *costs = &usage->costs;
    if (!costs->elapsed)
        return NULL;
    return ST_JSON({"snapshots", json_object_new_double(st_usage_part(usage, costs->snapshots))},
                   {"records", json_object_new_double(st_usage_part(usage, costs->records + costs->waiting))},
                   {"budget", costs->overhead_budget ? json_object_new_double(overhead_aim(costs)) : NULL});
}

static json_object *json_stretches(const st_usage *usage)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < usage->replayable.count; i++) {
        const st_stretch *each = &usage->replayable.items[i];
        json_object *seconds =
            usage->costs.step_time ? json_object_new_double(seconds_for(usage, each->most_rolled)) : NULL;
        json_object_array_add(
            list, ST_JSON({"first", st_json_count(each->first)}, {"last", st_json_count(each->last)},
                          {"most_rolled", st_json_count(each->most_rolled)},
                          {"last_rolled", st_json_count(each->last_rolled)}, {"most_seconds", seconds}));
    }
    return list;
}

json_object *st_json_add_usage(json_object *object, st_trace *trace, const st_outcome *outcome)
{
    st_usage usage = st_usage_of(trace, outcome);
    const st_costs *costs = &usage.costs;
    json_object *disk = ST_JSON({"bytes", st_json_count((int64_t)usage.total_bytes)},
                                {"budget", known((int64_t)usage.disk_budget)},
                                {"snapshot_bytes", st_json_count((int64_t)usage.snapshot_bytes)},
                                {"record_bytes", st_json_count((int64_t)usage.record_bytes)},
                                {"digest_only_steps", st_json_count(usage.digests_only)},
                                {"dropped_steps", st_json_count(usage.dropped)},
                                {"refused_snapshots", st_json_count(costs->refused)});
    json_object *memory = !usage.has_costs ? NULL
                                           : ST_JSON({"snapshot_bytes", st_json_count(costs->memory)},
                                                     {"budget", known(costs->memory_budget)},
                                                     {"streamed_snapshots", st_json_count(costs->streamed)});
    ST_JSON_EXTEND(object, {"overhead", json_overhead(&usage)}, {"disk", disk}, {"memory", memory},
                   {"replayable", json_stretches(&usage)});
    st_usage_free(&usage);
    return object;
}

void st_report_snapshot(const st_trace *trace, int64_t step, const char *reason, bool as_json)
{
    if (as_json)
        ST_JSON_PRINT({"taken", json_object_new_boolean(!reason)}, {"step", st_json_count(step)},
                      {"ranks", st_json_count((int64_t)trace->ranks.count)},
                      {"reason", st_json_text(reason)});
    else if (reason)
        st_line(stdout, "No snapshot of step %" PRId64 ": %s", step, reason);
    else
        st_line(stdout,
                "Every rank has a snapshot of step %" PRId64 ". Next: steptrace replay %s --step %" PRId64,
                step, trace->store.shown, step);
}
