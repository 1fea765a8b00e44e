#include "bisect/unseen.h"

#include "base/text.h"
#include "base/value.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    NEAR_EVENTS = 6,
    BLIND_STEPS = 8
};

static uint64_t mix(uint64_t hash, const st_log *log, st_string text)
{
    return st_hash(st_log_text(log, text), strlen(st_log_text(log, text)), hash + 1);
}

/* Equal for the same read in different steps. */
static uint64_t signature_of(const st_log *log, const st_entry *entry, const st_value *value)
{
    uint64_t hash = (uint64_t)entry->line << 32 | entry->kind << 24 | (uint16_t)value->item;
    return mix(mix(mix(mix(hash, log, entry->name), log, entry->module), log, entry->file), log, value->name);
}

static bool is_watchable(const st_flow *flow, const st_entry *entry, const st_value *value)
{
    if (!value->storage || value->flags & (STEPTRACE_GENERATOR | STEPTRACE_COPIED) ||
        value->role == STEPTRACE_RNG || st_value_is_text(flow->log, value) || entry->ordinal < 0)
        return false;
    if (st_entry_is_point(entry))
        return entry->kind == STEPTRACE_UPDATE || entry->kind == STEPTRACE_BACKWARD;
    return st_entry_is_work(entry) && value->role == STEPTRACE_READ && !(value->flags & STEPTRACE_GUESSED) &&
           !st_flow_is_leftover(flow, value);
}

/* A replay puts the recorded batch in the place of the job's own, which is nobody's fault. */
static bool is_batch(const st_entry *entry, const st_value *value)
{
    return st_entry_is_point(entry) && value->flags & STEPTRACE_BATCH;
}

static bool is_same_memory(const st_log *log, const st_value *known, const st_value *read)
{
    st_tensor whole = st_value_tensor(log, known);
    st_tensor view = st_value_tensor(log, read);
    if (st_digest_equal(known->summary.digest, read->summary.digest) || st_tensor_count(&view) == 0)
        return true;
    /* A broadcast repeats the elements, which its digest shows and its statistics do not. */
    double repeats = (double)st_tensor_count(&view) / (double)st_tensor_count(&whole);
    return repeats > 1 && known->offset == read->offset &&
           st_tensor_extent(&whole) == st_tensor_extent(&view) && known->summary.peak == read->summary.peak &&
           (double)st_non_finite(&known->summary) * repeats == (double)st_non_finite(&read->summary) &&
           fabs(known->summary.norm * sqrt(repeats) - read->summary.norm) <= 1e-12 * read->summary.norm;
}

/* The last write that an event owns. A kernel that merely has an address inside an allocation owns nothing.
 */
static const st_value *last_owned_write(const st_flow *flow, const st_value *read, bool *is_shared)
{
    const st_value *write = st_flow_next_write(flow, read, NULL);
    for (*is_shared = false; write && write->flags & STEPTRACE_GUESSED; *is_shared = true)
        write = st_flow_write_before(flow, read, write);
    return write;
}

/* The sighting from which a read's memory should not have changed, or NULL if all is known to be well. */
static const st_value *find_baseline(const st_flow *flow, const st_map *sightings, const st_value *read)
{
    bool is_shared;
    const st_value *write = last_owned_write(flow, read, &is_shared);
    size_t seen = st_map_get(sightings, read->storage);
    const st_value *baseline = seen == ST_NONE ? NULL : &flow->log->values.items[seen];
    if (write && is_shared && st_flow_owner(flow, write)->flags & STEPTRACE_UNWRITTEN)
        return NULL;
    if (write && (!baseline || st_flow_owner(flow, write) >= st_flow_owner(flow, baseline)))
        baseline = write;
    return baseline && st_flow_owner(flow, baseline)->ordinal >= 0 &&
                   !is_same_memory(flow->log, baseline, read)
               ? baseline
               : NULL;
}

static void add_watch(st_log *watches, const st_flow *flow, const st_value *baseline, const st_value *read)
{
    st_entry from = *st_flow_owner(flow, baseline);
    st_entry until = *st_flow_owner(flow, read);
    from.value_count = 0;
    until.first_value = (uint32_t)st_flow_index(flow, read);
    until.value_count = 1;
    st_log_copy_entry(watches, flow->log, &from);
    st_log_copy_entry(watches, flow->log, &until);
}

/* By storage: its first sighting, or the last as a batch. */
static void note_sightings(st_map *sightings, const st_flow *flow, const st_entry *entry)
{
    ST_EACH_VALUE (value, flow->log, entry)
        if (value->storage && !st_entry_is_nested(entry) &&
            (is_batch(entry, value) || st_map_get(sightings, value->storage) == ST_NONE))
            st_need(st_map_set(sightings, value->storage, st_flow_index(flow, value)));
}

/* The steps that a replay only rolls through have no events, so what it saw before them says nothing. */
static const st_entry *first_observed(const st_log *log)
{
    const st_entry *first = log->entries.items;
    ST_EACH_ENTRY (entry, log) {
        if (st_entry_is_work(entry))
            break;
        first = entry->kind == STEPTRACE_UPDATE || entry->kind == STEPTRACE_SNAPSHOT ? entry : first;
    }
    return first;
}

uint64_t st_unseen_suspects(const st_flow *flow, const bool *slice, st_log *watches)
{
    const st_log *log = flow->log;
    st_map suspected = {0};
    const st_entry *first = first_observed(log);
    uint64_t bytes = 0;
    for (int is_adding = 0; is_adding < 2; is_adding++) {
        st_map sightings = {0};
        ST_EACH_ENTRY (entry, log) {
            ST_EACH_VALUE (value, log, entry) {
                const st_value *baseline =
                    is_watchable(flow, entry, value) ? find_baseline(flow, &sightings, value) : NULL;
                uint64_t signature = baseline ? signature_of(log, entry, value) : 0;
                if (baseline && slice[st_log_index(log, entry)])
                    st_need(st_map_set(&suspected, signature, 0));
                if (!baseline || !is_adding || st_map_get(&suspected, signature) == ST_NONE)
                    continue;
                add_watch(watches, flow, baseline, value);
                st_tensor tensor = st_value_tensor(log, value);
                bytes += st_tensor_count(&tensor) * tensor.item_size;
            }
            if (entry >= first)
                note_sightings(&sightings, flow, entry);
        }
        st_map_free(&sightings);
    }
    st_map_free(&suspected);
    st_need(!watches->exhausted);
    return bytes;
}

const st_entry *st_find_same_entry(const st_log *log, const st_entry *wanted)
{
    ST_EACH_ENTRY (entry, log)
        if (entry->step == wanted->step && entry->kind == wanted->kind && entry->ordinal == wanted->ordinal)
            return entry;
    return NULL;
}

static const st_entry *watch_of(const st_log *watches, const st_entry *change)
{
    bool is_sound = change->kind == STEPTRACE_UNSEEN && change->value_count == 2 &&
                    2 * (size_t)change->reserved + 1 < watches->entries.count;
    return is_sound ? &watches->entries.items[2 * (size_t)change->reserved] : NULL;
}

static uint64_t watch_signature(const st_log *watches, const st_entry *from)
{
    return signature_of(watches, from + 1, &watches->values.items[from[1].first_value]);
}

static bool is_read_in_another_step(const st_log *log, const st_log *watches, const st_entry *from)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry->step != from[1].step && entry->line == from[1].line &&
                signature_of(log, entry, value) == watch_signature(watches, from))
                return true;
    return false;
}

/* A buffer that was only made for it, or that changes in every step, is how native code returns its results.
 */
static bool is_routine(const st_log *log, const st_log *watches, const st_log *watched, const st_entry *own)
{
    const st_entry *from = watch_of(watches, own);
    if (from->flags & STEPTRACE_UNWRITTEN ||
        (fnmatch("aten.?(new_)zeros?(_like)", st_log_text(watches, from->name), FNM_EXTMATCH) == 0 &&
         !is_read_in_another_step(log, watches, from)))
        return true;
    ST_EACH_ENTRY (change, watched) {
        const st_entry *other = watch_of(watches, change);
        if (other && change->step != own->step && change->line == own->line && change->file == own->file &&
            watch_signature(watches, other) == watch_signature(watches, from))
            return true;
    }
    return false;
}

static bool spoils(const st_log *watched, const st_entry *change)
{
    const st_summary *before = &watched->values.items[change->first_value].summary;
    const st_summary *after = &watched->values.items[change->first_value + 1].summary;
    return after->nans > before->nans || after->positive_infinities > before->positive_infinities;
}

const st_entry *st_unseen_candidates(const st_flow *flow, const bool *slice, const st_log *watches,
                                     const st_log *watched, st_log *candidates)
{
    const st_entry *routine = NULL;
    st_map added = {0};
    ST_EACH_ENTRY (change, watched) {
        const st_entry *from = watch_of(watches, change);
        const st_entry *reader = from ? st_find_same_entry(flow->log, from + 1) : NULL;
        if (!reader || !slice[st_log_index(flow->log, reader)] ||
            st_map_get(&added, change->reserved) != ST_NONE)
            continue;
        if (!spoils(watched, change) && is_routine(flow->log, watches, watched, change)) {
            routine = from + 1;
            continue;
        }
        st_need(st_map_set(&added, change->reserved, 0));
        st_log_copy_entry(candidates, watches, from);
        st_log_copy_entry(candidates, watches, from + 1);
    }
    st_map_free(&added);
    return routine;
}

/* A registered buffer may be a mask, or unwritten. */
static bool has_trouble(const st_log *log, const st_entry *entry)
{
    ST_EACH_VALUE (value, log, entry)
        if (value->role != STEPTRACE_BUFFER &&
            (value->summary.nans || (value->role != STEPTRACE_READ && st_non_finite(&value->summary))))
            return true;
    return entry->flags & (STEPTRACE_FAILED | STEPTRACE_UNFINISHED);
}

bool st_unseen_was_needed(const st_log *log, const st_entry *root, const st_log *undone)
{
    const st_entry *twin = st_find_same_entry(undone, root);
    if (!twin || has_trouble(log, root))
        return twin ? !has_trouble(undone, twin)
                    : st_find_entry(undone, root->step, STEPTRACE_UPDATE) != NULL;
    for (size_t i = 0; i < root->value_count; i++) {
        const st_value *value = &log->values.items[root->first_value + i];
        const st_value *other = st_value_twin(undone, twin, log, value, i);
        if (other && !st_value_same(log, value, undone, other))
            return true;
    }
    return false;
}

const st_entry *st_unseen_worst(const st_log *watches, const st_log *watched)
{
    const st_entry *first = NULL;
    ST_EACH_ENTRY (change, watched) {
        if (watch_of(watches, change) && spoils(watched, change))
            return change;
        first = !first && watch_of(watches, change) ? change : first;
    }
    return first;
}

static int64_t dormant_since(const st_flow *flow, const st_history *history, const st_value *read,
                             int64_t first)
{
    const st_value *name = st_flow_name(flow, read, false);
    const st_tensor_history *past = name ? st_history_find(history, flow->log, name) : NULL;
    const st_entry *seen = name ? st_flow_owner(flow, name) : NULL;
    if (past && st_role_is_state_tensor(name->role) && seen->kind == STEPTRACE_SNAPSHOT &&
        seen >= first_observed(flow->log) && !st_digest_equal(past->digest, name->summary.digest))
        return seen->step - 1; /* between the last update and the loop's top */
    if (!past || !(name->role == STEPTRACE_BUFFER ||
                   (name->role == STEPTRACE_VARIABLE && name->flags & STEPTRACE_LONG_LIVED)))
        return -1;
    /* A plain attribute is in snapshots alone, so the records do not say when it changed. */
    if (name->role == STEPTRACE_VARIABLE && !st_digest_equal(past->digest, name->summary.digest))
        return first > BLIND_STEPS ? first - BLIND_STEPS : 0;
    return past->changed_at > 0 ? past->changed_at - 1 : past->changed_at;
}

int64_t st_unseen_dormant_since(const st_flow *flow, const st_history *history, const st_entry *root)
{
    const st_entry *near[NEAR_EVENTS] = {root};
    int64_t since = -1;
    for (size_t next = 0, count = 1; next < count; next++) {
        ST_EACH_VALUE (read, flow->log, near[next]) {
            const st_value *write =
                read->role == STEPTRACE_READ ? st_flow_next_write(flow, read, NULL) : NULL;
            if (write && count < NEAR_EVENTS)
                near[count++] = st_flow_owner(flow, write);
            int64_t step =
                write || read->role != STEPTRACE_READ ? -1 : dormant_since(flow, history, read, root->step);
            since = step > since ? step : since;
        }
    }
    return since;
}

static char *describe_place(const st_log *log, const st_entry *entry)
{
    return st_entry_is_event(entry) ? st_describe_event(log, entry)
                                    : st_format("%s", st_point_name(entry->kind));
}

st_finding st_describe_unseen(const st_flow *flow, const st_log *watches, const st_log *watched,
                              const st_entry *change)
{
    const st_entry *from = watch_of(watches, change);
    const st_value *before = &watched->values.items[change->first_value];
    const st_value *after = before + 1;
    const st_value *read = &watches->values.items[from[1].first_value];
    const st_entry *reader = st_find_same_entry(flow->log, from + 1);
    const st_value *own = st_value_twin(flow->log, reader, watches, read, 0);
    const st_value *name = own ? st_flow_name(flow, own, false) : NULL;
    const char *tensor = name                              ? st_log_text(flow->log, name->name)
                         : read->flags & STEPTRACE_SCANNED ? st_log_text(watches, read->name)
                                                           : NULL;
    char *summary = st_format(
        "%s %s, which %s", change->name ? "changed" : "code that is no operator changed",
        tensor ? tensor : "memory", change->name ? "is not among its outputs" : "a later event reads");
    /* The event that was running is logged just before the change. */
    const st_entry *place = change;
    while (change->name && place > watched->entries.items && place->kind == STEPTRACE_UNSEEN)
        place--;
    st_finding finding = st_finding_at("unseen_write", watched, place, summary);
    finding.tensor = tensor ? st_format("%s", tensor) : NULL;
    char *first = describe_place(watches, from);
    char *second = describe_place(watches, from + 1);
    st_tensor view = st_value_tensor(watches, read);
    ST_ADD(finding.details,
           st_format("%s%s at element %" PRId64 " of its storage changed between %s and %s",
                     st_log_text(watches, read->dtype), st_show_list(view.layout, view.dimensions).text,
                     read->offset, first, second));
    ST_ADD(finding.details,
           st_format("its norm went from %g to %g%s", before->summary.norm, after->summary.norm,
                     spoils(watched, change) ? ", and it got numbers that are not finite" : ""));
    ST_ADD(finding.details, st_format("with that change undone, what follows does not happen"));
    free(first);
    free(second);
    return finding;
}
