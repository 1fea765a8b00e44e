#include "replay/spare.h"

#include "base/value.h"
#include "store/damage.h"

static bool forget_if_damaged(st_trace *trace, st_rank *rank, size_t index, st_strings *notes)
{
    st_log log = {0};
    st_error error = {0};
    int64_t *step = &rank->snapshots.items[index];
    bool is_sound =
        st_snapshot_read(&trace->store, rank, *step, &log, &error) && st_blobs_check(&log, &error);
    st_log_free(&log);
    if (is_sound || !error.damage)
        return false;
    memmove(step, step + 1, (--rank->snapshots.count - index) * sizeof *step);
    if (!st_trace_bear(trace, (st_damage){0}, &error))
        ST_ADD(*notes, st_format("%s. The replay does without that snapshot.", error.text));
    return true;
}

bool st_forget_damaged_snapshots(st_trace *trace, int64_t step, st_strings *notes)
{
    bool found = false;
    for (st_rank *rank = trace->ranks.items; step > 0 && rank < trace->ranks.items + trace->ranks.count;
         rank++)
        for (size_t i = 0; i < rank->snapshots.count; i++)
            if (rank->snapshots.items[i] == step)
                found |= forget_if_damaged(trace, rank, i, notes);
    return found;
}
