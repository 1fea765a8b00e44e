#include "store/damage.h"

#include "base/layout.h"

#include <stdio.h>
#include <stdlib.h>

static st_rank *find_rank(st_ranks *ranks, st_rank *likely, const st_rank *wanted)
{
    for (size_t i = 0, first = likely ? (size_t)(likely - ranks->items) : 0; i < ranks->count; i++) {
        st_rank *rank = &ranks->items[(first + i) % ranks->count];
        if (rank->node == wanted->node && rank->attempt == wanted->attempt && rank->number == wanted->number)
            return rank;
    }
    return NULL;
}

static void expect_segment(st_rank *rank, st_segment segment)
{
    size_t count = rank->segments.count;
    size_t at = (size_t)segment.sequence < count ? (size_t)segment.sequence + 1 : count;
    while (at > 0 && rank->segments.items[at - 1].sequence > segment.sequence)
        at--;
    if (at > 0 &&
        rank->segments.items[at - 1].sequence + rank->segments.items[at - 1].absorbed >= segment.sequence)
        return;
    ST_ADD(rank->segments, segment);
    memmove(rank->segments.items + at + 1, rank->segments.items + at, (count - at) * sizeof segment);
    rank->segments.items[at] = segment;
}

static void expect_segments(st_ranks *ranks, const st_node *node)
{
    st_rank *rank = NULL;
    ST_EACH_VALUE (value, &node->end, node->end.entries.items) {
        st_rank wanted = {.node = node->name};
        st_segment segment;
        const char *name = st_log_text(&node->end, value->name);
        if (value->role == STEPTRACE_NOTE && st_parse_segment(basename(name), &segment) &&
            sscanf(name, "attempt-%18" SCNd64 "/rank-%18" SCNd64, &wanted.attempt, &wanted.number) == 2 &&
            (rank = find_rank(ranks, rank, &wanted)))
            expect_segment(rank, segment);
    }
}

void st_expect_listed_segments(st_trace *trace)
{
    for (size_t i = 0; i < trace->nodes.count; i++)
        if (trace->nodes.items[i].end.entries.count)
            expect_segments(&trace->other_ranks, &trace->nodes.items[i]);
}

bool st_snapshot_is_not_lost(const st_trace *trace, const st_rank *rank, int64_t step, st_error *error)
{
    st_path name;
    st_path listed;
    st_snapshot_name(name, rank, step);
    st_snapshot_name(listed, &(st_rank){.attempt = rank->attempt, .number = rank->number}, step);
    for (const st_node *node = trace->nodes.items; node < trace->nodes.items + trace->nodes.count; node++)
        if (node->name == rank->node && st_node_lists(node, listed) && !st_store_has(&trace->store, name))
            return st_fail_damaged(error, "%s/%s is missing", trace->store.shown, name);
    return true;
}

bool st_trace_bear(st_trace *trace, st_damage place, st_error *error)
{
    if (!trace->tolerates_damage || !error->damage)
        return false;
    size_t at = 0;
    while (at < trace->damage.count && strcmp(trace->damage.items[at].message, error->text) != 0)
        at++;
    place.message = at < trace->damage.count ? trace->damage.items[at].message : st_format("%s", error->text);
    if (at == trace->damage.count)
        ST_ADD(trace->damage, place);
    else if (place.hides_steps)
        trace->damage.items[at] = place;
    error->damage = false;
    return true;
}

bool st_trace_has_its_end(const st_trace *trace, st_error *error)
{
    for (const st_node *node = trace->nodes.items; node < trace->nodes.items + trace->nodes.count; node++)
        if (node->damage.count)
            return st_fail_damaged(error, "%s", node->damage.items[0]);
    return true;
}

bool st_trace_bear_missing(st_trace *trace, st_error *error)
{
    if (!st_trace_has_its_end(trace, error))
        return false;
    st_strings missing = {0};
    st_trace_find_missing(trace, false, &missing);
    bool borne = true;
    for (size_t i = 0; borne && i < missing.count; i++) {
        st_error_set(error, "%s", missing.items[i]);
        error->damage = true;
        borne = st_trace_bear(trace, (st_damage){0}, error);
    }
    st_strings_free(&missing);
    return borne;
}

const st_damage *st_trace_first_gap(const st_trace *trace)
{
    const st_damage *first = NULL;
    for (size_t i = 0; i < trace->damage.count; i++) {
        const st_damage *each = &trace->damage.items[i];
        first = each->hides_steps && (!first || each->first < first->first) ? each : first;
    }
    return first;
}

void st_describe_damage(const st_trace *trace, st_strings *notes)
{
    for (size_t i = 0; i < trace->damage.count; i++) {
        const st_damage *each = &trace->damage.items[i];
        char end[48] = "to its end";
        if (each->last < INT64_MAX)
            snprintf(end, sizeof end, "to step %" PRId64, each->last);
        ST_ADD(*notes, each->hides_steps
                           ? st_format("Rank %" PRId64 " has a gap from step %" PRId64 " %s: %s.", each->rank,
                                       each->first, end, each->message)
                           : st_format("The trace is not whole: %s.", each->message));
    }
}
