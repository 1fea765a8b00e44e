#include "store/attempts.h"

#include "base/steps.h"
#include "base/value.h"

#include <stdlib.h>

typedef struct {
    const st_rank *rank;
    bool is_timed;            /* its launch has the next three lines */
    int64_t started, arrived; /* when its process began, and when it joined the trace */
    int64_t restarts;
    int64_t world_size;
    int64_t requeues;
} arrival;

/* The best way to divide the arrivals before some place into attempts. */
typedef struct {
    size_t attempts;
    size_t last_begins;
    double pauses;
} division;

static int64_t world_size_variable(const st_log *log, const st_entry *launch)
{
    char *text = st_value_bytes(log, st_value_find(log, launch, STEPTRACE_ENVIRONMENT, "WORLD_SIZE"));
    int64_t size = 0;
    bool is_number = text && st_parse_count(text, &size);
    free(text);
    return is_number ? size : 0;
}

/* Damage is left for whoever reads the records to report. */
static void read_launch(st_store *store, arrival *self)
{
    const st_rank *rank = self->rank;
    st_log log = {0};
    st_error ignored = {0};
    if (rank->segments.count && st_segment_read(store, rank, rank->segments.items[0], &log, &ignored) &&
        log.entries.count && log.entries.items[0].kind == STEPTRACE_LAUNCH) {
        self->started = st_trace_figure(&log, "started", 0);
        self->is_timed = self->started > 0;
        self->arrived = log.entries.items[0].time;
        self->restarts = st_trace_figure(&log, "restarts", 0);
        self->world_size = self->is_timed ? st_trace_figure(&log, "world_size", 0)
                                          : world_size_variable(&log, log.entries.items);
    }
    st_log_free(&log);
}

static bool share_directory(const arrival *a, const arrival *b)
{
    return a->rank->node == b->rank->node && a->rank->attempt == b->rank->attempt;
}

/* A rank without times stays with those whose directory it shares, after the node's earlier ones. */
static void guess_times(arrival *arrivals, size_t count, int64_t node_began)
{
    int64_t latest = node_began;
    for (size_t first = 0, end = 0; first < count; first = end) {
        int64_t time = latest + 1;
        for (; end < count && share_directory(&arrivals[first], &arrivals[end]); end++)
            time = arrivals[end].is_timed ? arrivals[end].arrived : time;
        for (arrival *each = arrivals + first; each < arrivals + end; each++) {
            if (!each->is_timed)
                each->started = each->arrived = time;
            latest = each->arrived > latest ? each->arrived : latest;
        }
    }
}

static int compare_arrivals(const void *first, const void *second)
{
    const arrival *a = first;
    const arrival *b = second;
    return a->arrived != b->arrived ? (a->arrived > b->arrived ? 1 : -1)
                                    : (a->rank > b->rank) - (a->rank < b->rank);
}

static arrival *read_arrivals(st_trace *trace)
{
    const st_ranks *ranks = &trace->other_ranks;
    arrival *arrivals = st_allocate(ranks->count, sizeof *arrivals);
    for (size_t i = 0, end = 0; i < trace->nodes.count; i++) {
        const st_node *node = &trace->nodes.items[i];
        size_t first = end;
        for (; end < ranks->count && ranks->items[end].node == node->name; end++) {
            arrivals[end] =
                (arrival){&ranks->items[end], .requeues = st_trace_figure(&node->run, "requeues", 0)};
            read_launch(&trace->store, &arrivals[end]);
        }
        guess_times(arrivals + first, end - first,
                    node->run.entries.count ? node->run.entries.items[0].time : 0);
    }
    qsort(arrivals, ranks->count, sizeof *arrivals, compare_arrivals);
    return arrivals;
}

static bool exclude_each_other(const arrival *a, const arrival *b)
{
    if (a->rank->number == b->rank->number || a->requeues != b->requeues)
        return true;
    return a->is_timed && b->is_timed &&
           ((a->world_size && b->world_size && a->world_size != b->world_size) ||
            (a->rank->node == b->rank->node && a->restarts != b->restarts));
}

/* Takes as few attempts as possible. Where that leaves a choice, a new attempt is likeliest to begin with a
 * process that started long after the arrival before it. */
static void divide(const arrival *arrivals, size_t count, division *best)
{
    for (size_t end = 1, earliest = 0; end <= count; end++) {
        best[end].attempts = SIZE_MAX;
        for (size_t begin = end; begin-- > earliest;) {
            if (begin < end - 1 && exclude_each_other(&arrivals[begin], &arrivals[end - 1])) {
                earliest = begin + 1;
                break;
            }
            double pause = begin ? (double)(arrivals[begin].started - arrivals[begin - 1].arrived) : 0;
            division way = {best[begin].attempts + 1, begin, best[begin].pauses + pause};
            if (way.attempts < best[end].attempts ||
                (way.attempts == best[end].attempts && way.pauses > best[end].pauses))
                best[end] = way;
        }
    }
}

st_membership *st_find_attempts(st_trace *trace)
{
    size_t count = trace->other_ranks.count;
    arrival *arrivals = read_arrivals(trace);
    division *best = st_allocate(count + 1, sizeof *best);
    divide(arrivals, count, best);
    trace->attempts = best[count].attempts;
    st_membership *members = st_allocate(count, sizeof *members);
    for (size_t end = count; end > 0; end = best[end].last_begins)
        for (size_t i = best[end].last_begins; i < end; i++)
            members[arrivals[i].rank - trace->other_ranks.items] =
                (st_membership){(int64_t)best[end].attempts - 1, arrivals[i].world_size};
    free(best);
    free(arrivals);
    return members;
}
