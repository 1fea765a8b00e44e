#include "store/cursor.h"

#include "store/damage.h"

void st_cursor_open(st_cursor *cursor, st_trace *trace, const st_rank *rank, int64_t first_step)
{
    *cursor = (st_cursor){.trace = trace, .rank = rank, .first_step = first_step};
    /* A long step may start in the segment before the one that is named for it. */
    for (size_t i = 0; i < rank->segments.count && rank->segments.items[i].first_step < first_step; i++)
        cursor->next_segment = i;
}

void st_cursor_open_readable(st_cursor *cursor, st_trace *trace, const st_rank *rank)
{
    *cursor = (st_cursor){.trace = trace, .rank = rank, .skips_damage = true};
}

void st_cursor_close(st_cursor *cursor)
{
    st_log_free(&cursor->log);
    st_log_free(&cursor->segment);
}

static bool follows_on(const st_cursor *cursor, st_error *error)
{
    return cursor->rank->segments.items[cursor->next_segment].first_step <= cursor->first_step ||
           st_segment_follows_on(&cursor->trace->store, cursor->rank, cursor->next_segment, error);
}

/* The steps from `first` up to the segment at `next` are lost. */
static bool skip(const st_cursor *cursor, int64_t first, size_t next, st_error *error)
{
    const st_rank *rank = cursor->rank;
    int64_t last = next < rank->segments.count ? rank->segments.items[next].first_step - 1 : INT64_MAX;
    return cursor->skips_damage &&
           st_trace_bear(cursor->trace,
                         (st_damage){true, rank->number, first, last > first ? last : first, NULL}, error);
}

static bool read_segment(st_cursor *cursor, st_error *error)
{
    const st_log *log = &cursor->segment;
    const st_entry *last = log->entries.count ? &log->entries.items[log->entries.count - 1] : NULL;
    int64_t reached = last ? last->step + (last->kind == STEPTRACE_UPDATE) : 0;
    st_log_free(&cursor->segment);
    cursor->next_entry = 0;
    if (!follows_on(cursor, error) && !skip(cursor, reached, cursor->next_segment, error))
        return false;
    st_segment segment = cursor->rank->segments.items[cursor->next_segment++];
    if (st_segment_read(&cursor->trace->store, cursor->rank, segment, &cursor->segment, error))
        return true;
    st_log_free(&cursor->segment);
    return skip(cursor, segment.first_step, cursor->next_segment, error);
}

static const st_entry *peek(st_cursor *cursor, st_error *error)
{
    while (cursor->next_entry == cursor->segment.entries.count) {
        if (cursor->next_segment == cursor->rank->segments.count)
            return NULL;
        cursor->failed = !read_segment(cursor, error);
        if (cursor->failed)
            return NULL;
    }
    return &cursor->segment.entries.items[cursor->next_entry];
}

bool st_cursor_next(st_cursor *cursor, st_error *error)
{
    st_log_free(&cursor->log);
    for (const st_entry *entry; !cursor->failed && (entry = peek(cursor, error));) {
        if (cursor->log.entries.count && entry->step != cursor->step)
            break;
        cursor->next_entry++;
        if (entry->step < cursor->first_step)
            continue;
        cursor->step = entry->step;
        st_log_copy_entry(&cursor->log, &cursor->segment, entry);
        if (entry->kind == STEPTRACE_UPDATE) /* do not open the next segment before it is needed */
            break;
    }
    st_need(!cursor->log.exhausted);
    return !cursor->failed && cursor->log.entries.count;
}

bool st_cursors_next(st_cursor *a, st_cursor *b, st_error *error)
{
    bool has_next = st_cursor_next(a, error) && st_cursor_next(b, error);
    while (has_next && a->step != b->step) {
        st_cursor *behind = a->step < b->step ? a : b;
        if (st_rank_first_lacking((behind == a ? b : a)->rank, behind->step, behind->step, ST_KEPT_DIGESTS) <
            0)
            break;
        has_next = st_cursor_next(behind, error);
    }
    return has_next;
}

int64_t st_trace_first_lacking(const st_trace *trace, int64_t first, int64_t last, st_kept least)
{
    int64_t earliest = -1;
    for (size_t i = 0; i < trace->ranks.count; i++) {
        int64_t own = st_rank_first_lacking(&trace->ranks.items[i], first, last, least);
        earliest = own >= 0 && (earliest < 0 || own < earliest) ? own : earliest;
    }
    return earliest;
}

bool st_read_steps(st_trace *trace, const st_rank *rank, int64_t first, int64_t last, st_log *log,
                   st_error *error)
{
    st_cursor cursor;
    st_cursor_open(&cursor, trace, rank, first);
    while (st_cursor_next(&cursor, error) && cursor.step <= last) {
        ST_EACH_ENTRY (entry, &cursor.log)
            st_log_copy_entry(log, &cursor.log, entry);
        if (cursor.step == last)
            break;
    }
    st_cursor_close(&cursor);
    st_need(!log->exhausted);
    return !cursor.failed;
}

/* Steps never decrease along a log. */
static size_t first_of_step(const st_log *log, int64_t step)
{
    size_t low = 0;
    for (size_t high = log->entries.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (log->entries.items[middle].step < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const st_entry *st_find_entry(const st_log *log, int64_t step, uint32_t kind)
{
    for (size_t i = first_of_step(log, step); i < log->entries.count; i++) {
        const st_entry *entry = &log->entries.items[i];
        if (step >= 0 && entry->step != step)
            break;
        if (entry->kind == kind)
            return entry;
    }
    return NULL;
}

const st_entry *st_find_point(const st_log *log, int64_t step, int32_t ordinal)
{
    for (size_t i = first_of_step(log, step); i < log->entries.count && log->entries.items[i].step == step;
         i++)
        if (st_entry_is_point(&log->entries.items[i]) && log->entries.items[i].ordinal == ordinal)
            return &log->entries.items[i];
    return NULL;
}
