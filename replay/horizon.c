#include "replay/horizon.h"

#include "store/cursor.h"

#include <stdio.h>

typedef struct {
    st_log *log;
    st_horizon horizon;
    st_map made_up; /* the storages that hold stand-ins, or what was computed from them */
    const st_entry *backward;
    bool is_steered; /* some are not those of a framework that reduces gradients under that call */
} walk;

static bool touches(const walk *self, const st_entry *entry)
{
    ST_EACH_VALUE (value, self->log, entry)
        if (value->role != STEPTRACE_VARIABLE && value->storage &&
            st_map_get(&self->made_up, value->storage) != ST_NONE)
            return true;
    return false;
}

static void spread(walk *self, st_entry *entry)
{
    entry->flags |= STEPTRACE_STAND_IN;
    ST_EACH_VALUE (value, self->log, entry)
        if (value->role == STEPTRACE_WRITE && !(value->flags & STEPTRACE_GENERATOR))
            st_need(st_map_set(&self->made_up, value->storage, 0));
    entry->value_count = 0;
}

static void note_stand_in(walk *self, const st_entry *entry)
{
    const st_entry *call = self->backward;
    self->is_steered |= entry->phase != STEPTRACE_PHASE_UPDATE &&
                        !(call && entry->file == call->file && entry->line == call->line);
    char *text = self->horizon.first_stand_in;
    if (!*text)
        snprintf(text, sizeof self->horizon.first_stand_in, "%.64s at %.400s:%d",
                 st_log_text(self->log, entry->name), st_log_text(self->log, entry->file), entry->line);
}

/* Returns the first point that cannot be compared, or the log's end. */
static size_t follow(walk *self, size_t from)
{
    for (size_t i = from; i < self->log->entries.count; i++) {
        st_entry *entry = &self->log->entries.items[i];
        bool is_stand_in = entry->kind == STEPTRACE_EXCHANGE && entry->flags & STEPTRACE_STAND_IN;
        self->backward = entry->kind == STEPTRACE_BACKWARD ? entry : self->backward;
        if (is_stand_in)
            note_stand_in(self, entry);
        if (is_stand_in || (st_entry_is_event(entry) && touches(self, entry)))
            spread(self, entry);
        else if (entry->kind == STEPTRACE_UPDATE ? self->horizon.first_stand_in[0]
                                                 : st_entry_is_point(entry) && touches(self, entry))
            return i;
    }
    return self->log->entries.count;
}

/* ZeRO looks at the gradients that it has reduced, but that does not change the pass. */
static bool goes_beyond_gradients(const walk *self, const st_entry *entry)
{
    return st_entry_is_event(entry) && entry->flags & STEPTRACE_STAND_IN &&
           (entry->phase != STEPTRACE_PHASE_BACKWARD ||
            (entry->flags & STEPTRACE_HOST_READ && self->is_steered));
}

/* The settings are logged late, and say what differs from the recording. */
static void cut(st_log *log, size_t at)
{
    size_t kept = at;
    for (size_t i = at; i < log->entries.count; i++)
        if (log->entries.items[i].kind == STEPTRACE_SETTINGS)
            log->entries.items[kept++] = log->entries.items[i];
    log->entries.count = kept;
}

st_horizon st_cut_at_horizon(st_log *log)
{
    walk self = {.log = log};
    const st_entry *entries = log->entries.items;
    const st_entry *restore = st_find_entry(log, -1, STEPTRACE_SNAPSHOT);
    size_t end = restore ? st_log_index(log, restore) : log->entries.count;
    size_t limit = follow(&self, end);
    st_map_free(&self.made_up);
    int64_t losses = 0;
    for (size_t i = end; i < limit; i++) {
        if (entries[i].kind == STEPTRACE_BACKWARD && entries[i].ordinal >= 0) {
            losses++;
            end = i;
        }
    }
    while (end < limit && !goes_beyond_gradients(&self, &entries[end]))
        end++;
    if (end < log->entries.count) {
        bool is_inside = st_entry_is_event(&entries[end]) && entries[end].phase == STEPTRACE_PHASE_BACKWARD;
        self.horizon.through = !losses     ? ST_THROUGH_NOTHING
                               : is_inside ? ST_THROUGH_LOSS
                                           : ST_THROUGH_BACKWARD;
        self.horizon.micro_batches = losses;
        cut(log, end);
    }
    ST_EACH_ENTRY (entry, log)
        self.horizon.stand_ins += st_entry_is_work(entry) && entry->flags & STEPTRACE_STAND_IN;
    return self.horizon;
}
