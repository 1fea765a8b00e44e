/* What a trace lacks: files, ranks and nodes' ends. */
#include "store/baseline.h"

#include "base/text.h"
#include "store/marks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_of_missing_rank(const st_trace *trace, const char *name)
{
    const char *directory = strstr(name, "/rank-");
    int64_t number = directory ? strtoll(directory + strlen("/rank-"), NULL, 10) : -1;
    return trace->missing.count && number >= 0 && number < trace->world_size && !st_trace_rank(trace, number);
}

static void find_listed_files(const st_trace *trace, const st_node *node, bool all, st_strings *problems)
{
    ST_EACH_VALUE (value, &node->end, node->end.entries.items) {
        const char *file = st_log_text(&node->end, value->name);
        if (value->role != STEPTRACE_NOTE ||
            (!all && (strstr(file, "/snapshot-") || is_of_missing_rank(trace, file))))
            continue;
        st_path name;
        st_path spool;
        st_node_file_name(name, node, file);
        st_path_set(spool, "%.*sspool", (int)strlen(name) - 2, name);
        if (!st_store_has(&trace->store, name) && !st_store_has(&trace->store, spool))
            ST_ADD(*problems, st_format("%s/%s is missing", trace->store.shown, name));
    }
}

static void find_skipped_segments(const st_trace *trace, const st_node *node, st_strings *problems)
{
    st_error error = {0};
    for (size_t i = 0; i < trace->ranks.count; i++) {
        const st_rank *rank = &trace->ranks.items[i];
        for (size_t j = 0; rank->node == node->name && j < rank->segments.count; j++)
            if (!st_segment_follows_on(&trace->store, rank, j, &error))
                ST_ADD(*problems, st_format("%s", error.text));
    }
}

void st_trace_find_missing(const st_trace *trace, bool all, st_strings *problems)
{
    for (size_t i = 0; i < trace->nodes.count; i++) {
        const st_node *node = &trace->nodes.items[i];
        for (size_t j = 0; j < node->damage.count; j++)
            ST_ADD(*problems, st_format("%s", node->damage.items[j]));
        if (node->end.entries.count)
            find_listed_files(trace, node, all, problems);
        else
            find_skipped_segments(trace, node, problems);
    }
}

bool st_trace_has_all_records(const st_trace *trace, st_error *error)
{
    st_strings missing = {0};
    st_trace_find_missing(trace, false, &missing);
    bool present = missing.count == 0 || st_fail_damaged(error, "%s", missing.items[0]);
    st_strings_free(&missing);
    return present;
}

bool st_trace_has_all_ranks(const st_trace *trace, st_error *error)
{
    if (trace->missing.count == 0)
        return true;
    st_short ranks = st_show_ranks(trace->missing.items, trace->missing.count);
    st_error_set(error,
                 "%s is missing %s of %" PRId64
                 ", for which the others would wait in a replay. Next: copy every "
                 "node's directory into it",
                 trace->store.shown, ranks.text, trace->world_size);
    return false;
}

static void describe_missing(const st_trace *trace, st_strings *notes)
{
    st_short ranks = st_show_ranks(trace->missing.items, trace->missing.count);
    ST_ADD(*notes,
           st_format("The trace is missing %s of %" PRId64 ": a node's directory was not copied here, or "
                     "a process %s.",
                     ranks.text, trace->world_size,
                     trace->running ? "has not begun to train" : "ended before it began to train"));
}

static void describe_endless(const st_trace *trace, st_strings *notes)
{
    st_numbers endless = {0};
    for (size_t i = 0; i < trace->ranks.count; i++)
        for (const st_node *node = trace->nodes.items; node < trace->nodes.items + trace->nodes.count; node++)
            if (node->name && node->name == trace->ranks.items[i].node && !node->running &&
                !node->end.entries.count)
                ST_ADD(endless, trace->ranks.items[i].number);
    st_short ranks = st_show_ranks(endless.items, endless.count);
    if (endless.count)
        ST_ADD(*notes,
               st_format("No end was recorded on the node of %s: it was lost or killed, or it is still "
                         "running on another machine.",
                         ranks.text));
    free(endless.items);
}

void st_trace_describe(const st_trace *trace, st_strings *notes)
{
    if (trace->missing.count)
        describe_missing(trace, notes);
    describe_endless(trace, notes);
    const st_node *first = trace->nodes.items;
    if (!first->name && !trace->running && !first->end.entries.count && !first->damage.count)
        ST_ADD(*notes,
               st_format("No end was recorded, so there may be a gap after the last step: steptrace was "
                         "killed, or the disk took no more writes."));
    st_describe_lost_snapshots(&trace->store, &trace->ranks, notes);
    st_describe_baseline(trace, notes);
    if (trace->attempts > 1)
        ST_ADD(*notes,
               st_format("The job was started %zu times; this is attempt %" PRId64 "%s. --attempt chooses "
                         "one from 0 to %zu.",
                         trace->attempts, trace->attempt,
                         trace->superseded ? ", after which it was restarted" : "", trace->attempts - 1));
}
