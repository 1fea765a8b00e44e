#include "store/verify.h"

#include "base/layout.h"
#include "base/value.h"
#include "store/costs.h"
#include "store/gathered.h"
#include "store/verdicts.h"

#include <stdlib.h>

/* Frees the log. Damage becomes a problem, so that the other files are still checked. */
static bool check(st_verification *result, st_log *log, bool read, st_error *error)
{
    result->files++;
    read = read && st_blobs_check(log, error);
    for (size_t i = 0; read && i < log->blobs.count; i++)
        result->bytes += log->blobs.items[i].size;
    st_log_free(log);
    st_progress_update(&result->progress, (double)result->files);
    if (read || !error->damage)
        return read;
    ST_ADD(result->problems, st_format("%s", error->text));
    error->damage = false;
    return true;
}

static bool is_still_there(const st_trace *trace, const st_rank *rank, int64_t step)
{
    st_path name;
    st_snapshot_name(name, rank, step);
    return !trace->running || st_store_has(&trace->store, name); /* the recorder thins snapshots out */
}

static bool check_if_present(st_verification *result, st_trace *trace, const st_rank *rank, const char *file,
                             st_error *error)
{
    st_log log = {0};
    bool read = st_rank_file_read(&trace->store, rank, file, &log, error);
    if (read && log.entries.count == 0) {
        st_log_free(&log);
        return true;
    }
    return check(result, &log, read, error);
}

static bool check_rank(st_verification *result, st_trace *trace, const st_rank *rank, st_error *error)
{
    st_log log = {0};
    for (size_t i = 0; i < rank->segments.count; i++)
        if (!check(result, &log,
                   st_dropped_read(&trace->store, rank, rank->segments.items[i], &log, error) &&
                       st_segment_read(&trace->store, rank, rank->segments.items[i], &log, error),
                   error))
            return false;
    for (size_t i = 0; i < rank->snapshots.count; i++) {
        int64_t step = rank->snapshots.items[i];
        if (is_still_there(trace, rank, step) &&
            !check(result, &log, st_snapshot_read(&trace->store, rank, step, &log, error), error))
            return false;
    }
    return check_if_present(result, trace, rank, ST_COSTS_FILE, error) &&
           check_if_present(result, trace, rank, ST_LAUNCHES_FILE, error) &&
           check_if_present(result, trace, rank, ST_STACKS_FILE, error) &&
           check_if_present(result, trace, rank, ST_ENDED_FILE, error);
}

static bool check_node(st_verification *result, st_node *node, st_error *error)
{
    st_log *own[] = {&node->run, &node->end, &node->stall};
    for (size_t i = 0; i < ST_COUNT(own); i++)
        if (own[i]->entries.count && !check(result, own[i], true, error))
            return false;
    return true;
}

static bool check_verdict(st_verification *result, st_trace *trace, int64_t attempt, st_error *error)
{
    st_log log = {0};
    bool read = st_verdict_file_read(trace, attempt, &log, error);
    return (read && log.entries.count == 0) || check(result, &log, read, error);
}

static bool check_gathered(st_verification *result, st_trace *trace, st_error *error)
{
    st_strings names = {0};
    st_gathered_list(trace, &names);
    st_log log = {0};
    bool checked = true;
    for (size_t i = 0; checked && i < names.count; i++)
        checked = check(result, &log, st_file_read(&trace->store, names.items[i], &log, error), error);
    st_strings_free(&names);
    return checked;
}

static bool check_all(st_verification *result, st_trace *trace, st_error *error)
{
    st_trace_find_missing(trace, true, &result->problems);
    for (size_t i = 0; i < trace->ranks.count; i++)
        if (!check_rank(result, trace, &trace->ranks.items[i], error))
            return false;
    for (size_t i = 0; i < trace->other_ranks.count; i++)
        if (!check_rank(result, trace, &trace->other_ranks.items[i], error))
            return false;
    for (size_t i = 0; i < trace->nodes.count; i++)
        if (!check_node(result, &trace->nodes.items[i], error))
            return false;
    for (size_t i = 0; i == 0 || i < trace->attempts; i++)
        if (!check_verdict(result, trace, (int64_t)i, error))
            return false;
    return check_gathered(result, trace, error);
}

/* A file can be both missed and read, or be shared by several snapshots. */
static void drop_repeats(st_strings *problems)
{
    st_map seen = {0};
    size_t kept = 0;
    for (size_t i = 0; i < problems->count; i++) {
        char *problem = problems->items[i];
        uint64_t key = st_hash_text(problem, 0);
        if (st_map_get(&seen, key) == ST_NONE)
            problems->items[kept++] = problem;
        else
            free(problem);
        st_need(st_map_set(&seen, key, 0));
    }
    problems->count = kept;
    st_map_free(&seen);
}

bool st_verify(st_verification *result, st_trace *trace, st_error *error)
{
    size_t files = trace->nodes.count;
    for (size_t i = 0; i < trace->ranks.count; i++)
        files += trace->ranks.items[i].segments.count + trace->ranks.items[i].snapshots.count;
    st_progress_begin(&result->progress, (double)files, "verifying");
    bool checked = check_all(result, trace, error);
    st_progress_end(&result->progress);
    drop_repeats(&result->problems);
    return checked;
}
