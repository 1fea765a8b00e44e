#include "capture/recorder/archive.h"

#include "base/value.h"

#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_MERGED = 8 << 20,
    PINNED_PER_UNPINNED = 3 /* pinned records give way when they would crowd out the newest */
};

static uint64_t size_on_disk(const st_store *store, const st_rank *rank, st_segment segment)
{
    st_path name;
    st_segment_name(name, rank, segment);
    return st_file_size(store, name);
}

void st_archive_file(st_archive *archive, const st_store *store, const st_rank *rank, st_segment segment,
                     int64_t end_step)
{
    st_filed filed = {segment, size_on_disk(store, rank, segment), end_step};
    size_t at = archive->count;
    while (at > 0 && archive->items[at - 1].segment.sequence >= segment.sequence)
        at--;
    if (at == archive->count)
        ST_ADD(*archive, filed);
    else if (archive->items[at].segment.sequence == segment.sequence)
        archive->items[at] = filed;
}

static bool may_go(const st_filed *filed)
{
    return filed->segment.first_step > 0 && filed->end_step < INT64_MAX &&
           filed->segment.kept != ST_KEPT_NOTHING;
}

uint64_t st_archive_yield(const st_archive *archive)
{
    uint64_t size = 0;
    for (size_t i = 0; i < archive->count; i++)
        size += may_go(&archive->items[i]) ? archive->items[i].size : 0;
    return size;
}

int64_t st_archive_whole_since(const st_archive *archive, int64_t last)
{
    int64_t since = 0;
    for (size_t i = 0; i < archive->count && archive->items[i].segment.first_step <= last; i++)
        since = archive->items[i].segment.kept == ST_KEPT_ALL ? since : archive->items[i].end_step;
    return since;
}

typedef struct {
    st_archive *archive;
    st_store *store;
    const st_rank *rank;
} place;

/* Puts one file in the place of the segments from `first` to `last`. Readers prefer it from the moment that
 * it appears. */
static bool replace(const place *at, size_t first, size_t last, st_kept kept, const st_log *log)
{
    st_filed *all = at->archive->items;
    st_segment merged = {
        .sequence = all[first].segment.sequence, .first_step = all[first].segment.first_step, .kept = kept};
    merged.absorbed = all[last].segment.sequence + all[last].segment.absorbed - merged.sequence;
    st_path name;
    st_segment_name(name, at->rank, merged);
    if (!st_file_write(at->store, name, log, log->bytes.items, true, &(st_error){0}))
        return false;
    for (size_t i = first; i <= last; i++) {
        st_segment_name(name, at->rank, all[i].segment);
        st_file_remove(at->store, name);
    }
    all[first] = (st_filed){merged, size_on_disk(at->store, at->rank, merged), all[last].end_step};
    memmove(all + first + 1, all + last + 1, (at->archive->count - last - 1) * sizeof *all);
    at->archive->count -= last - first;
    return true;
}

/* Comparisons quote settings and lengths. The rest serves replays alone. */
static void copy_texts(st_log *to, const st_log *from)
{
    for (const st_value *value = from->values.items; value < from->values.items + from->values.count;
         value++) {
        if (value->role == STEPTRACE_VARIABLE || value->role == STEPTRACE_INPUT ||
            st_log_blob(to, value->summary.digest) || !st_value_is_text(from, value))
            continue;
        char *text = st_value_bytes(from, value);
        if (text)
            st_log_add_bytes(to, value->summary.digest, text, st_log_blob(from, value->summary.digest)->size);
        free(text);
    }
}

static bool add_digests(const place *at, size_t index, st_log *digests)
{
    st_log log = {0};
    bool read = st_segment_read(at->store, at->rank, at->archive->items[index].segment, &log, &(st_error){0});
    copy_texts(digests, &log);
    st_map_free(&log.blob_index); /* so that no bytes come along */
    ST_EACH_ENTRY (entry, &log)
        st_log_copy_entry(digests, &log, entry);
    st_log_free(&log);
    return read;
}

/* Where inputs are large, little is left of a segment, so that joins the one before it. */
static bool strip(const place *at, size_t index)
{
    const st_filed *own = &at->archive->items[index];
    bool joins = index > 0 && own[-1].segment.kept == ST_KEPT_DIGESTS && own[-1].size < own->size &&
                 own[-1].size < LARGEST_MERGED;
    st_log digests = {0};
    bool stripped = (!joins || add_digests(at, index - 1, &digests)) && add_digests(at, index, &digests) &&
                    replace(at, index - joins, index, ST_KEPT_DIGESTS, &digests);
    st_log_free(&digests);
    return stripped;
}

/* Later collectives can be matched only with the groups, and with each channel's count so far. */
static void keep_last_traffic(st_log *to, const st_log *from)
{
    st_map lasts = {0};
    for (int is_copying = 0; is_copying < 2; is_copying++) {
        ST_EACH_ENTRY (entry, from) {
            if (!st_entry_is_traffic(entry) || entry->flags & STEPTRACE_FAILED)
                continue;
            const char *channel = st_log_text(from, entry->module);
            uint64_t key = st_hash_text(channel, entry->kind);
            size_t last = st_map_get(&lasts, key);
            if (is_copying && last == st_log_index(from, entry))
                st_log_copy_entry(to, from, entry);
            else if (!is_copying && (last == ST_NONE || from->entries.items[last].ordinal <= entry->ordinal))
                st_need(st_map_set(&lasts, key, st_log_index(from, entry)));
        }
    }
    st_map_free(&lasts);
}

/* Whether the segment ends where a step does. */
static bool add_traffic(const place *at, size_t index, st_log *traffic)
{
    const st_filed *filed = &at->archive->items[index];
    st_log log = {0};
    (filed->segment.kept == ST_KEPT_NOTHING ? st_dropped_read : st_segment_read)(
        at->store, at->rank, filed->segment, &log, &(st_error){0});
    keep_last_traffic(traffic, &log);
    bool ends_step = filed->segment.kept == ST_KEPT_NOTHING || !log.entries.count ||
                     log.entries.items[log.entries.count - 1].step < filed->end_step;
    st_log_free(&log);
    return ends_step;
}

/* Half a step is of no use, so the rest of one goes too. */
static bool drop(const place *at, size_t index)
{
    const st_filed *all = at->archive->items;
    size_t count = at->archive->count;
    size_t first = index > 0 && all[index - 1].segment.kept == ST_KEPT_NOTHING ? index - 1 : index;
    size_t last = first;
    st_log traffic = {0};
    bool ends_step = add_traffic(at, last, &traffic);
    while (last + 1 < count && all[last + 1].end_step < INT64_MAX &&
           (last < index || !ends_step || all[last + 1].segment.kept == ST_KEPT_NOTHING))
        ends_step = add_traffic(at, ++last, &traffic);
    st_log residue = {0};
    keep_last_traffic(&residue, &traffic);
    bool dropped = ends_step && replace(at, first, last, ST_KEPT_NOTHING, &residue);
    st_log_free(&residue);
    st_log_free(&traffic);
    return dropped;
}

static bool is_pinned(const st_filed *filed, const st_wanted_steps *wanted)
{
    for (size_t i = 0; i < wanted->pinned.count; i++)
        if (filed->segment.first_step <= wanted->pinned.items[i].last &&
            filed->end_step > wanted->pinned.items[i].first)
            return true;
    return false;
}

/* By what is kept of them. */
typedef struct {
    uint64_t size[ST_KEPT_NOTHING];
    size_t oldest[ST_KEPT_NOTHING];
} stock;

static stock take_stock(const st_archive *archive, const st_wanted_steps *wanted, bool pinned)
{
    stock found = {{0}, {ST_NONE, ST_NONE}};
    for (size_t i = archive->count; i-- > 0;) {
        const st_filed *filed = &archive->items[i];
        if (may_go(filed) && is_pinned(filed, wanted) == pinned) {
            found.size[filed->segment.kept] += filed->size;
            found.oldest[filed->segment.kept] = i;
        }
    }
    return found;
}

static uint64_t total_of(const stock *found)
{
    return found->size[ST_KEPT_ALL] + found->size[ST_KEPT_DIGESTS];
}

/* Digests get at most as much room as steps that can be replayed. */
static bool shrink_unpinned(const place *at, const stock *from, const st_wanted_steps *wanted)
{
    size_t whole = from->oldest[ST_KEPT_ALL];
    size_t digests = from->oldest[ST_KEPT_DIGESTS];
    bool is_wanted = whole != ST_NONE && at->archive->items[whole].end_step > wanted->recent;
    if (digests != ST_NONE && (is_wanted || from->size[ST_KEPT_DIGESTS] > from->size[ST_KEPT_ALL]) &&
        drop(at, digests))
        return true;
    return whole != ST_NONE && (wanted->may_go || !is_wanted) && (strip(at, whole) || drop(at, whole));
}

/* Pinned digests go last of all, since they tell in which step an anomaly began. */
bool st_archive_shrink(st_archive *archive, st_store *store, const st_rank *rank,
                       const st_wanted_steps *wanted)
{
    const place at = {archive, store, rank};
    stock pinned = take_stock(archive, wanted, true);
    stock rest = take_stock(archive, wanted, false);
    size_t whole = pinned.oldest[ST_KEPT_ALL];
    size_t digests = pinned.oldest[ST_KEPT_DIGESTS];
    bool crowds = wanted->may_go && pinned.size[ST_KEPT_ALL] > PINNED_PER_UNPINNED * total_of(&rest);
    return (crowds && (strip(&at, whole) || drop(&at, whole))) || shrink_unpinned(&at, &rest, wanted) ||
           (wanted->may_go && digests != ST_NONE && drop(&at, digests));
}
