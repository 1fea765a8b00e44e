#include "store/trace.h"

#include "base/bounds.h"
#include "base/layout.h"
#include "base/value.h"
#include "store/attempts.h"
#include "store/damage.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool find_root(st_store *store, st_error *error)
{
    const char *path = store->shown;
    struct stat status;
    if (!realpath(path, store->root) || stat(store->root, &status) != 0)
        return st_fail(error,
                       "cannot open the trace %s: %s. Next: check the path, or make one with "
                       "steptrace record -o DIR -- CMD",
                       path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return st_fail(error,
                       "%s is a file, but a trace is a directory. Next: give the directory that "
                       "record's -o named",
                       path);
    if (access(store->root, R_OK | X_OK) != 0)
        return st_fail(error, "cannot open the trace %s: %s. Next: ask its owner for access", path,
                       strerror(errno));
    return !st_is_node_name(basename(store->root)) ||
           st_fail(error, "%s is one node of a trace. Next: give the directory above it", path);
}

/* A node that is starting just now has nothing to read yet. */
static void add_if_begun(st_trace *trace, st_node node)
{
    static const char *const signs[] = {ST_RUN_FILE, ST_END_FILE, "attempt-0"};
    for (size_t i = 0; i < ST_COUNT(signs); i++) {
        st_path name;
        st_node_file_name(name, &node, signs[i]);
        if (st_store_has(&trace->store, name)) {
            ST_ADD(trace->nodes, node);
            return;
        }
    }
    st_node_free(&node);
}

static bool find_nodes(st_trace *trace, st_error *error)
{
    st_strings names = {0};
    size_t others = st_list_nodes(trace->store.root, &names);
    add_if_begun(trace, (st_node){0});
    for (size_t i = 0; i < names.count; i++)
        add_if_begun(trace, (st_node){.name = names.items[i]});
    free(names.items);
    return trace->nodes.count ||
           st_fail(error, "%s is %s. Next: make a trace with steptrace record -o DIR -- CMD",
                   trace->store.shown, others ? "not a trace: it has no " ST_RUN_FILE : "empty");
}

static int64_t last_attempt(const st_trace *trace)
{
    return trace->attempts ? (int64_t)trace->attempts - 1 : 0;
}

/* A wrapper script may run other PyTorch programs around the one that trains. */
static int64_t usual_attempt(const st_trace *trace, const st_membership *members)
{
    int64_t last_with_steps = -1;
    for (size_t i = 0; i < trace->other_ranks.count; i++) {
        const st_rank *rank = &trace->other_ranks.items[i];
        if (rank->segments.count && rank->segments.items[rank->segments.count - 1].first_step > 0 &&
            members[i].attempt > last_with_steps)
            last_with_steps = members[i].attempt;
    }
    return last_with_steps >= 0 ? last_with_steps : last_attempt(trace);
}

static int compare_ranks(const void *first, const void *second)
{
    const st_rank *a = first;
    const st_rank *b = second;
    return (a->number > b->number) - (a->number < b->number);
}

static void take_ranks(st_trace *trace, const st_membership *members)
{
    size_t kept = 0;
    for (size_t i = 0; i < trace->other_ranks.count; i++) {
        st_rank rank = trace->other_ranks.items[i];
        if (members[i].attempt != trace->attempt) {
            trace->other_ranks.items[kept++] = rank;
            continue;
        }
        ST_ADD(trace->ranks, rank);
        trace->world_size =
            members[i].world_size > trace->world_size ? members[i].world_size : trace->world_size;
    }
    trace->other_ranks.count = kept;
    if (trace->ranks.count)
        qsort(trace->ranks.items, trace->ranks.count, sizeof *trace->ranks.items, compare_ranks);
}

static bool choose_attempt(st_trace *trace, int64_t wanted, st_error *error)
{
    st_membership *members = st_find_attempts(trace);
    int64_t usual = usual_attempt(trace, members);
    trace->attempt = wanted < 0 ? usual : wanted;
    trace->superseded = trace->attempt < usual;
    take_ranks(trace, members);
    free(members);
    return trace->ranks.count || trace->attempt == usual ||
           st_fail(error, "%s has no attempt %" PRId64 ": its last is %" PRId64 ". Next: leave out --attempt",
                   trace->store.shown, wanted, last_attempt(trace));
}

static void find_missing_ranks(st_trace *trace)
{
    const st_ranks *ranks = &trace->ranks;
    if (ranks->count > 1 && ranks->items[ranks->count - 1].number >= trace->world_size)
        trace->world_size = ranks->items[ranks->count - 1].number + 1;
    if (trace->world_size <= 1 || trace->world_size > ST_MOST_RANKS) { /* a launch's mistake */
        trace->world_size = (int64_t)ranks->count;
        return;
    }
    size_t next = 0;
    for (int64_t number = 0; number < trace->world_size; number++) {
        if (next < ranks->count && ranks->items[next].number == number)
            next++;
        else
            ST_ADD(trace->missing, number);
    }
}

bool st_trace_involves(const st_trace *trace, const st_node *node)
{
    for (size_t i = 0; i < trace->ranks.count; i++)
        if (trace->ranks.items[i].node == node->name)
            return true;
    return trace->ranks.count == 0;
}

static bool is_failure(const st_log *end)
{
    return end->entries.count && st_trace_figure(end, "status", 1) != 0;
}

static bool is_earlier(const st_log *log, const st_log *other)
{
    return log->entries.count &&
           (!other->entries.count || log->entries.items[0].time < other->entries.items[0].time);
}

/* The others fail because of the first to fail, and a job has succeeded only when all its nodes have. */
static bool decides_end(const st_log *end, const st_log *other)
{
    if (is_failure(end) || is_failure(other))
        return is_failure(end) && (!is_failure(other) || is_earlier(end, other));
    return is_earlier(other, end);
}

static void copy_log(st_log *log, const st_log *from)
{
    st_log_copy_all(log, from);
    st_need(!log->exhausted);
}

static void merge_nodes(st_trace *trace)
{
    const st_log *end = NULL;
    const st_log *stall = NULL;
    for (size_t i = 0; i < trace->nodes.count; i++) {
        const st_node *node = &trace->nodes.items[i];
        if (!st_trace_involves(trace, node))
            continue;
        if (!end)
            copy_log(&trace->run, &node->run);
        end = !end || decides_end(&node->end, end) ? &node->end : end;
        stall = !stall || is_earlier(&node->stall, stall) ? &node->stall : stall;
        trace->running |= node->running && !trace->superseded;
    }
    if (!end || trace->superseded)
        return;
    /* A job may get over a stall without logging anything more. */
    if (trace->running || st_trace_figure(end, "status", 1) != 0)
        copy_log(&trace->stall, stall);
    if (!trace->running)
        copy_log(&trace->end, end);
    for (size_t i = 0; i < trace->ranks.count && !trace->running; i++) {
        st_path name;
        st_rank_file_name(name, &trace->ranks.items[i], "");
        trace->running = st_is_in_use(&trace->store, name);
    }
}

static bool read_nodes(st_trace *trace, int64_t attempt, st_error *error)
{
    const st_node *broken = NULL;
    for (st_node *node = trace->nodes.items; node < trace->nodes.items + trace->nodes.count; node++) {
        bool read = st_node_read(&trace->store, node, error);
        if (!read && !error->damage)
            return false;
        broken = read || broken ? broken : node;
        error->damage = false;
        if (!st_node_list_ranks(&trace->store, node, &trace->other_ranks, error))
            return false;
    }
    st_expect_listed_segments(trace);
    if (!choose_attempt(trace, attempt, error))
        return false;
    merge_nodes(trace);
    return !broken || st_fail_damaged(error, "%s", broken->damage.items[0]);
}

bool st_trace_open_attempt(st_trace *trace, const char *path, int64_t attempt, st_error *error)
{
    *trace = (st_trace){.store.shown = path};
    if (!find_root(&trace->store, error) || !find_nodes(trace, error) || !read_nodes(trace, attempt, error))
        return false;
    find_missing_ranks(trace);
    return true;
}

bool st_trace_open(st_trace *trace, const char *path, st_error *error)
{
    return st_trace_open_attempt(trace, path, -1, error);
}

bool st_trace_open_own(st_trace *trace, const st_store *store, st_error *error)
{
    if (!store->node[0])
        return st_trace_open(trace, store->shown, error);
    *trace = (st_trace){.store = *store};
    ST_ADD(trace->nodes, (st_node){0});
    return read_nodes(trace, -1, error);
}

void st_trace_close(st_trace *trace)
{
    st_log_free(&trace->run);
    st_log_free(&trace->end);
    st_log_free(&trace->stall);
    st_ranks_free(&trace->ranks);
    st_ranks_free(&trace->other_ranks);
    for (size_t i = 0; i < trace->nodes.count; i++)
        st_node_free(&trace->nodes.items[i]);
    free(trace->nodes.items);
    free(trace->missing.items);
    for (size_t i = 0; i < trace->damage.count; i++)
        free(trace->damage.items[i].message);
    free(trace->damage.items);
    st_map_free(&trace->unwritten);
}

const st_rank *st_trace_rank(const st_trace *trace, int64_t number)
{
    return trace->ranks.count ? bsearch(&(st_rank){.number = number}, trace->ranks.items, trace->ranks.count,
                                        sizeof *trace->ranks.items, compare_ranks)
                              : NULL;
}

int64_t st_trace_figure(const st_log *log, const char *name, int64_t missing)
{
    return st_value_integer(log, log->entries.count ? log->entries.items : NULL, STEPTRACE_SETTING, name,
                            missing);
}
