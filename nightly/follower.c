#include "nightly/follower.h"

#include "base/value.h"
#include "bisect/align.h"
#include "bisect/difference.h"

#include <stdlib.h>

static bool step_differs(const st_log *good, const st_log *bad)
{
    ST_EACH_ENTRY (point, bad) {
        const st_entry *twin = st_entry_is_point(point) ? st_twin_point(bad, point, good) : NULL;
        for (size_t i = 0; twin && i < point->value_count; i++) {
            const st_value *value = &bad->values.items[point->first_value + i];
            const st_value *other =
                st_value_is_material(bad, point, value) ? st_value_twin(good, twin, bad, value, i) : NULL;
            if (other && !st_value_same(good, other, bad, value))
                return true;
        }
    }
    return false;
}

static void follow_rank(st_follower *self, st_followed_rank *followed, st_trace *trace, const st_rank *rank)
{
    st_error ignored = {0};
    st_cursor cursor;
    st_cursor_open(&cursor, trace, rank, followed->steps);
    while (st_cursor_next(&cursor, &ignored) && st_find_entry(&cursor.log, -1, STEPTRACE_UPDATE)) {
        followed->steps = cursor.step + 1;
        if (cursor.step < self->parted && followed->reference.rank &&
            st_cursor_next(&followed->reference, &ignored) &&
            step_differs(&followed->reference.log, &cursor.log))
            self->parted = cursor.step;
    }
    st_cursor_close(&cursor);
}

void st_follower_free(st_follower *self)
{
    for (size_t i = 0; i < self->ranks.count; i++)
        st_cursor_close(&self->ranks.items[i].reference);
    free(self->ranks.items);
    *self = (st_follower){self->path, self->reference, .parted = INT64_MAX};
}

static void start_over(st_follower *self, const st_trace *trace)
{
    st_follower_free(self);
    self->attempt = trace->attempt;
    for (size_t i = 0; i < trace->ranks.count; i++) {
        const st_rank *twin =
            self->reference ? st_trace_rank(self->reference, trace->ranks.items[i].number) : NULL;
        ST_ADD(self->ranks, (st_followed_rank){0});
        if (twin)
            st_cursor_open(&self->ranks.items[i].reference, self->reference, twin, 0);
    }
    if (self->reference && self->reference->ranks.count != trace->ranks.count)
        self->parted = 0;
}

void st_follower_update(st_follower *self)
{
    st_trace trace;
    st_error ignored = {0};
    if (st_trace_open(&trace, self->path, &ignored) && trace.ranks.count && !trace.missing.count) {
        if (trace.attempt != self->attempt || trace.ranks.count != self->ranks.count)
            start_over(self, &trace);
        self->steps = INT64_MAX;
        for (size_t i = 0; i < trace.ranks.count; i++) {
            st_followed_rank *followed = &self->ranks.items[i];
            follow_rank(self, followed, &trace, &trace.ranks.items[i]);
            self->steps = followed->steps < self->steps ? followed->steps : self->steps;
        }
    }
    self->is_hung = trace.stall.entries.count;
    st_trace_close(&trace);
}
