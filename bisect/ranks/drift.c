#include "bisect/ranks/drift.h"

#include "base/value.h"
#include "bisect/history.h"
#include "store/cursor.h"

#include <stdlib.h>

/* Shards may start equal, and a sign-like first update may keep them so. */
enum {
    PROVING_STEPS = 3
};

typedef struct {
    uint64_t name;
    size_t twin;   /* the first rank that has it too */
    int64_t since; /* from which they have differed, or -1 */
    bool from_start;
    bool is_averaged; /* they met again, as in local SGD */
} replica;

typedef ST_ARRAY(replica) replicas;

/* Equal on the ranks that hold replicas of a weight, or 0 if nothing shows that it has any. */
static uint64_t identify(const st_log *log, const st_value *weight, size_t position)
{
    uint64_t identity = st_value_key(log, weight);
    st_digest last = {0};
    for (int64_t step = 0; !(weight->flags & STEPTRACE_REPLICATED) && step < PROVING_STEPS; step++) {
        const st_entry *update = st_find_entry(log, step, STEPTRACE_UPDATE);
        const st_value *then = update ? st_value_twin(log, update, log, weight, position) : NULL;
        if (!then || st_digest_equal(then->summary.digest, last) || st_non_finite(&then->summary))
            return 0;
        last = then->summary.digest;
        identity = st_hash(&last, sizeof last, identity);
    }
    return identity;
}

static bool find_replicas(st_trace *trace, size_t rank, st_map *holders, replicas *found, st_error *error)
{
    st_log log = {0};
    bool read = st_read_steps(trace, &trace->ranks.items[rank], 0, PROVING_STEPS - 1, &log, error);
    const st_entry *update = st_find_entry(&log, 0, STEPTRACE_UPDATE);
    for (size_t i = 0; update && i < update->value_count; i++) {
        const st_value *value = &log.values.items[update->first_value + i];
        uint64_t identity =
            value->role == STEPTRACE_WEIGHT && !st_value_is_text(&log, value) ? identify(&log, value, i) : 0;
        size_t twin = identity ? st_map_get(holders, identity) : ST_NONE;
        if (twin != ST_NONE)
            ST_ADD(*found, ((replica){st_value_key(&log, value), twin, .since = -1}));
        else if (identity)
            st_need(st_map_set(holders, identity, rank));
    }
    st_log_free(&log);
    return read;
}

static void compare_point(replicas *own, const st_map *index, const st_log *log, const st_log *theirs,
                          uint32_t kind)
{
    const st_entry *point = st_find_entry(log, -1, kind);
    const st_entry *twin = point ? st_find_entry(theirs, point->step, kind) : NULL;
    for (size_t i = 0; twin && i < point->value_count; i++) {
        const st_value *value = &log->values.items[point->first_value + i];
        size_t at = value->role == STEPTRACE_WEIGHT ? st_map_get(index, st_value_key(log, value)) : ST_NONE;
        const st_value *other = at == ST_NONE ? NULL : st_value_twin(theirs, twin, log, value, i);
        if (!other)
            continue;
        replica *each = &own->items[at];
        /* NaNs need not have the same bits, and are another finding. */
        if (st_value_same(log, value, theirs, other) || (value->summary.nans && other->summary.nans)) {
            each->is_averaged |= each->since >= 0 && !each->from_start && !value->summary.nans;
            each->since = value->summary.nans ? each->since : -1;
        } else if (each->since < 0) {
            each->since = point->step;
            each->from_start = kind == STEPTRACE_SNAPSHOT;
        }
    }
}

static st_map last_calls(const st_log *log)
{
    st_map last = {0};
    ST_EACH_ENTRY (call, log) {
        const char *channel = st_log_text(log, call->module);
        if (call->kind == STEPTRACE_ISSUED && !strchr(channel, '|'))
            st_need(st_map_set(&last, st_hash_text(channel, 0), (size_t)call->ordinal));
    }
    return last;
}

/* Under DDP's join(), a rank sits updates out, and its later steps are not the others'. */
static bool are_in_step(const st_log *a, const st_log *b)
{
    st_map lasts[] = {last_calls(a), last_calls(b)};
    bool agree = true;
    ST_EACH_ENTRY (call, a) {
        const char *channel = st_log_text(a, call->module);
        uint64_t key = call->kind == STEPTRACE_ISSUED ? st_hash_text(channel, 0) : 0;
        agree &=
            st_map_get(&lasts[1], key) == ST_NONE || st_map_get(&lasts[0], key) == st_map_get(&lasts[1], key);
    }
    st_map_free(&lasts[0]);
    st_map_free(&lasts[1]);
    return agree;
}

static bool compare_with(st_trace *trace, size_t rank, size_t twin, replicas *own, st_error *error)
{
    st_map index = {0};
    for (size_t i = 0; i < own->count; i++)
        if (own->items[i].twin == twin)
            st_need(st_map_set(&index, own->items[i].name, i));
    st_cursor mine;
    st_cursor theirs;
    st_cursor_open(&mine, trace, &trace->ranks.items[rank], 0);
    st_cursor_open(&theirs, trace, &trace->ranks.items[twin], 0);
    while (st_cursors_next(&mine, &theirs, error) && are_in_step(&mine.log, &theirs.log)) {
        compare_point(own, &index, &mine.log, &theirs.log, STEPTRACE_SNAPSHOT);
        compare_point(own, &index, &mine.log, &theirs.log, STEPTRACE_UPDATE);
    }
    st_cursor_close(&mine);
    st_cursor_close(&theirs);
    st_map_free(&index);
    return !mine.failed && !theirs.failed;
}

static bool compare_rank(st_trace *trace, size_t rank, replicas *own, st_error *error)
{
    st_map compared = {0};
    bool read = true;
    for (size_t i = 0; read && i < own->count; i++) {
        size_t twin = own->items[i].twin;
        read = st_map_get(&compared, twin) != ST_NONE || compare_with(trace, rank, twin, own, error);
        st_need(st_map_set(&compared, twin, 0));
    }
    st_map_free(&compared);
    return read;
}

static bool has_drifted(const replica *each)
{
    return each->since >= 0 && !each->is_averaged;
}

/* The weight's digest on a rank, where it first differs. */
static bool read_digest(st_drift *drift, st_trace *trace, size_t rank, uint64_t name, uint64_t *digest,
                        st_error *error)
{
    st_log log = {0};
    bool read = st_read_steps(trace, &trace->ranks.items[rank], drift->step, drift->step, &log, error);
    const st_entry *point =
        st_find_entry(&log, drift->step, drift->from_start ? STEPTRACE_SNAPSHOT : STEPTRACE_UPDATE);
    *digest = 0;
    for (size_t i = 0; point && i < point->value_count; i++) {
        const st_value *value = &log.values.items[point->first_value + i];
        if (st_value_key(&log, value) != name)
            continue;
        *digest = value->summary.digest.low;
        drift->tensor = drift->tensor ? drift->tensor : st_format("%s", st_log_text(&log, value->name));
    }
    st_log_free(&log);
    return read;
}

static bool take_vote(st_drift *drift, st_trace *trace, const replicas *all, replica first, st_error *error)
{
    uint64_t own;
    uint64_t twins;
    bool read = read_digest(drift, trace, drift->odd, first.name, &own, error) &&
                read_digest(drift, trace, first.twin, first.name, &twins, error);
    int64_t lead = 1; /* of the twin's side */
    for (size_t rank = 0; read && rank < trace->ranks.count; rank++) {
        for (const replica *each = all[rank].items; each < all[rank].items + all[rank].count; each++) {
            uint64_t digest;
            if (each->name == first.name && each->twin == first.twin &&
                (read = read_digest(drift, trace, rank, first.name, &digest, error)))
                lead += (digest == twins) - (digest == own);
        }
    }
    drift->is_minority = lead != 0;
    drift->usual = lead < 0 ? drift->odd : first.twin;
    drift->odd = lead < 0 ? first.twin : drift->odd;
    return read;
}

bool st_drift_find(st_drift *drift, st_trace *trace, st_error *error)
{
    *drift = (st_drift){.step = -1};
    replicas *all = st_allocate(trace->ranks.count, sizeof *all);
    st_map holders = {0};
    replica first = {0};
    bool read = true;
    for (size_t rank = 0; read && rank < trace->ranks.count; rank++) {
        read = find_replicas(trace, rank, &holders, &all[rank], error) &&
               compare_rank(trace, rank, &all[rank], error);
        size_t drifting = 0;
        for (const replica *each = all[rank].items; each < all[rank].items + all[rank].count; each++) {
            drifting += has_drifted(each);
            if (has_drifted(each) && (drift->step < 0 || each->since < drift->step)) {
                first = *each;
                *drift = (st_drift){each->since, each->from_start, .odd = rank};
            }
        }
        drift->others = drift->step >= 0 && drift->odd == rank ? drifting - 1 : drift->others;
    }
    read = read && (drift->step < 0 || take_vote(drift, trace, all, first, error));
    for (size_t rank = 0; rank < trace->ranks.count; rank++)
        free(all[rank].items);
    free(all);
    st_map_free(&holders);
    return read;
}
