#include "store/marks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The step of its first such mark, or -1. */
static int64_t find_mark(st_path directory, const st_store *store, const st_rank *rank, st_gap gap)
{
    st_path name;
    st_numbers steps = {0};
    st_rank_file_name(name, rank, "");
    st_path_set(directory, "%s/%s", store->root, name);
    st_list_numbered(directory, st_gap_format(gap), &steps);
    int64_t first = steps.count ? steps.items[0] : -1;
    free(steps.items);
    return first;
}

void st_rank_mark_gap(const st_store *store, const st_rank *rank, st_gap gap, int64_t step)
{
    st_path directory;
    if (find_mark(directory, store, rank, gap) < 0)
        st_gap_mark(AT_FDCWD, directory, gap, step);
}

void st_spool_add_marked_gap(const st_store *store, const st_rank *rank, st_segment segment, st_log *log)
{
    st_path directory;
    if (log->entries.count || find_mark(directory, store, rank, ST_GAP_RECORDS) != segment.first_step)
        return;
    st_entry gap = {.kind = STEPTRACE_GAP, .step = segment.first_step};
    gap.error = st_log_intern(log, st_gap_reason(ST_GAP_RECORDS));
    st_log_add_entry(log, gap);
}

static void describe(const st_store *store, const st_ranks *ranks, st_gap gap, st_strings *notes)
{
    st_path directory;
    size_t count = 0;
    int64_t first_rank = 0;
    int64_t first_step = INT64_MAX;
    for (size_t i = 0; i < ranks->count; i++) {
        int64_t step = find_mark(directory, store, &ranks->items[i], gap);
        count += step >= 0;
        if (step >= 0 && step < first_step) {
            first_step = step;
            first_rank = ranks->items[i].number;
        }
    }
    char others[48] = "";
    if (count > 1)
        snprintf(others, sizeof others, " So it is with %zu more.", count - 1);
    if (count)
        ST_ADD(*notes,
               st_format("Rank %" PRId64 " has a gap in its snapshots from about step %" PRId64 ": %s.%s",
                         first_rank, first_step, st_gap_reason(gap), others));
}

void st_describe_lost_snapshots(const st_store *store, const st_ranks *ranks, st_strings *notes)
{
    for (st_gap gap = ST_GAP_DISK; gap < ST_GAP_KINDS; gap++)
        describe(store, ranks, gap, notes);
}
