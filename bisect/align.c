#include "bisect/align.h"

#include <stdlib.h>
#include <string.h>

/* After a mismatch, the logs are in step again where this many events in a row agree. */
enum {
    ANCHOR = 3,
    FURTHEST_SKIP = 4096,
    WIDEST_EDIT = 1024
};

typedef struct {
    uint64_t signature;
    size_t entry;
} mark;

typedef ST_ARRAY(mark) marks;

/* A line's text rather than its number, since the runs' sources may differ elsewhere. */
static uint64_t signature_of(const st_log *log, const st_entry *entry)
{
    const st_string parts[] = {entry->name, entry->module, entry->code};
    uint64_t hash = entry->kind << 8 | entry->phase;
    for (size_t i = 0; i < ST_COUNT(parts); i++)
        hash = st_hash_text(st_log_text(log, parts[i]), hash + 1);
    return hash;
}

static marks mark_step(const st_log *log, int64_t step)
{
    marks found = {0};
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_event(entry) && entry->step == step)
            ST_ADD(found, ((mark){signature_of(log, entry), st_log_index(log, entry)}));
    return found;
}

static bool is_anchor(const marks *a, size_t i, const marks *b, size_t j)
{
    for (size_t n = 0; n < ANCHOR; n++) {
        if (i + n >= a->count || j + n >= b->count)
            return n > 0;
        if (a->items[i + n].signature != b->items[j + n].signature)
            return false;
    }
    return true;
}

/* Skips as few events as possible, in both logs together. */
static bool find_anchor(const marks *a, size_t *i, const marks *b, size_t *j)
{
    for (size_t total = 1; total <= FURTHEST_SKIP && *i + *j + total < a->count + b->count; total++) {
        for (size_t skip = 0; skip <= total; skip++) {
            if (is_anchor(a, *i + skip, b, *j + total - skip)) {
                *i += skip;
                *j += total - skip;
                return true;
            }
        }
    }
    return false;
}

static void align_step(const st_log *a_log, const st_log *b_log, int64_t step, size_t *a_twins,
                       size_t *b_twins)
{
    marks a = mark_step(a_log, step);
    marks b = mark_step(b_log, step);
    for (size_t i = 0, j = 0; i < a.count && j < b.count; i++, j++) {
        if (a.items[i].signature != b.items[j].signature && !find_anchor(&a, &i, &b, &j))
            break;
        a_twins[a.items[i].entry] = b.items[j].entry;
        b_twins[b.items[j].entry] = a.items[i].entry;
    }
    free(a.items);
    free(b.items);
}

void st_align_events(const st_log *a, const st_log *b, size_t *a_twins, size_t *b_twins)
{
    memset(a_twins, 0xff, a->entries.count * sizeof *a_twins);
    memset(b_twins, 0xff, b->entries.count * sizeof *b_twins);
    int64_t aligned = -1;
    ST_EACH_ENTRY (entry, a) {
        if (st_entry_is_event(entry) && entry->step != aligned) {
            aligned = entry->step;
            align_step(a, b, aligned, a_twins, b_twins);
        }
    }
}

const st_entry *st_aligned_event(const st_log *log, const st_log *own, const st_entry *event)
{
    size_t *twins = st_allocate(own->entries.count + log->entries.count, sizeof *twins);
    st_align_events(own, log, twins, twins + own->entries.count);
    size_t twin = twins[st_log_index(own, event)];
    free(twins);
    return twin == ST_NONE ? NULL : &log->entries.items[twin];
}

typedef struct {
    const st_log *log;
    size_t *twins;
    ST_ARRAY(size_t) events;
} gap;

static bool is_same_text(const gap *a, st_string own, const gap *b, st_string other)
{
    return st_log_same_text(a->log, own, b->log, other);
}

/* 0 for events that are no pair, and most for those with equal scalars. */
static int likeness(const gap *a, size_t i, const gap *b, size_t j)
{
    const st_entry *own = &a->log->entries.items[a->events.items[i]];
    const st_entry *other = &b->log->entries.items[b->events.items[j]];
    if (own->step != other->step || own->phase != other->phase || !is_same_text(a, own->name, b, other->name))
        return 0;
    return 1 + is_same_text(a, own->module, b, other->module) +
           is_same_text(a, own->detail, b, other->detail);
}

/* The heaviest common subsequence. */
static void close_gap(const gap *a, const gap *b)
{
    size_t width = b->events.count + 1;
    int *best = st_allocate((a->events.count + 1) * width, sizeof *best);
    for (size_t i = a->events.count; i-- > 0;) {
        for (size_t j = b->events.count; j-- > 0;) {
            int *cell = &best[i * width + j];
            int skipped = cell[1] > cell[width] ? cell[1] : cell[width];
            int paired = likeness(a, i, b, j) + cell[width + 1];
            *cell = paired > skipped ? paired : skipped;
        }
    }
    for (size_t i = 0, j = 0; i < a->events.count && j < b->events.count;) {
        const int *cell = &best[i * width + j];
        int weight = likeness(a, i, b, j);
        if (weight && *cell == weight + cell[width + 1]) {
            a->twins[a->events.items[i]] = b->events.items[j];
            b->twins[b->events.items[j++]] = a->events.items[i++];
        } else if (*cell == cell[1]) {
            j++;
        } else {
            i++;
        }
    }
    free(best);
}

/* Takes the unpaired work from `at` on, and returns the place after the next paired event. */
static size_t fill_gap(gap *self, size_t at)
{
    self->events.count = 0;
    for (; at < self->log->entries.count && self->twins[at] == ST_NONE; at++)
        if (st_entry_is_work(&self->log->entries.items[at]))
            ST_ADD(self->events, at);
    return at + 1;
}

void st_align_edited(const st_log *a, const st_log *b, size_t *a_twins, size_t *b_twins)
{
    gap own = {.log = a};
    gap other = {.log = b};
    own.twins = a_twins;
    other.twins = b_twins;
    for (size_t i = 0, j = 0; i < a->entries.count && j < b->entries.count;) {
        i = fill_gap(&own, i);
        j = fill_gap(&other, j);
        if (own.events.count <= WIDEST_EDIT && other.events.count <= WIDEST_EDIT)
            close_gap(&own, &other);
    }
    free(own.events.items);
    free(other.events.items);
}

/* Counts the points like `point` in its step, and finds the one at `wanted` among them. */
static size_t count_alike(const st_log *in, const st_log *log, const st_entry *point, bool by_line,
                          size_t wanted, const st_entry **found, size_t *position)
{
    size_t count = 0;
    ST_EACH_ENTRY (entry, in) {
        if (entry->step != point->step || entry->kind != point->kind || entry->flags & STEPTRACE_WARM_UP ||
            (by_line && !st_log_same_text(in, entry->code, log, point->code)))
            continue;
        if (entry == point)
            *position = count;
        if (count++ == wanted)
            *found = entry;
    }
    return count;
}

const st_entry *st_twin_point(const st_log *log, const st_entry *point, const st_log *other)
{
    /* By position where both runs have as many of the kind, and otherwise among those from the same line. */
    for (int by_line = 0; by_line < 2; by_line++) {
        const st_entry *twin = NULL;
        size_t position = 0;
        size_t count = count_alike(log, log, point, by_line, ST_NONE, &twin, &position);
        if (count_alike(other, log, point, by_line, position, &twin, &position) == count || by_line)
            return twin;
    }
    return NULL;
}
