#include "capture/recorder/recovery.h"

#include "base/layout.h"
#include "store/marks.h"
#include "store/node.h"

#include <unistd.h>

static void finish_segment(st_store *store, const st_rank *rank, st_segment segment)
{
    if (segment.is_spool) {
        st_segment_finish(store, rank, segment, &(st_error){0});
        return;
    }
    st_path name;
    segment.is_spool = true; /* it may be there in both forms */
    st_segment_name(name, rank, segment);
    if (segment.kept == ST_KEPT_ALL)
        st_file_remove(store, name);
}

static void recover_rank(st_store *store, const st_rank *rank)
{
    st_path name;
    st_rank_file_name(name, rank, ST_ENDED_FILE);
    if (!st_store_has(store, name))
        st_rank_mark_gap(store, rank, ST_GAP_RECORDER_GONE,
                         rank->snapshots.count ? rank->snapshots.items[rank->snapshots.count - 1] + 1 : 0);
    st_rank_file_name(name, rank, "");
    bool goes_on = st_is_in_use(store, name); /* in the background */
    for (size_t i = 0; i + goes_on < rank->segments.count; i++)
        finish_segment(store, rank, rank->segments.items[i]);
    st_rank_file_name(name, rank, ST_STREAM_FILE);
    st_file_remove(store, name);
}

void st_recover(st_store *store)
{
    st_ranks ranks = {0};
    st_node_list_ranks(store, &(st_node){0}, &ranks, &(st_error){0});
    for (size_t i = 0; i < ranks.count; i++)
        recover_rank(store, &ranks.items[i]);
    st_ranks_free(&ranks);
    st_path progress;
    st_store_shared_path(progress, store, ST_PROGRESS_FILE);
    unlink(progress);
}
