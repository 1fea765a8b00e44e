#include "capture/recorder/budget.h"

#include <stdlib.h>

enum {
    DIRECTORIES_SIZE = 2 * 4096,
    FIRST_STEPS = 2,  /* analyses learn from them what is normal */
    ENDED_WEIGHT = 8, /* an attempt that is over keeps this many times fewer records */
};

static uint64_t mark(const st_budget *self, st_mark which)
{
    return st_ledger_mark(self->store->ledger, which);
}

static st_attempt *find_attempt(st_budget *self, int64_t number)
{
    for (size_t i = 0; i < self->attempts.count; i++)
        if (self->attempts.items[i]->number == number)
            return self->attempts.items[i];
    st_attempt *added = st_allocate(1, sizeof *added);
    added->number = number;
    ST_ADD(self->attempts, added);
    return added;
}

st_holding *st_budget_join(st_budget *self, int64_t attempt, int64_t rank)
{
    st_holding *added = st_allocate(1, sizeof *added);
    added->rank = (st_rank){.attempt = attempt, .number = rank};
    added->attempt = find_attempt(self, attempt);
    added->shelf = st_attempt_join(added->attempt, rank);
    added->attempt->live++;
    ST_ADD(self->holdings, added);
    self->store->ledger->ranks++;
    self->store->ledger->disk_used += DIRECTORIES_SIZE;
    return added;
}

void st_budget_leave(st_budget *self, st_holding *holding)
{
    st_shelf_discard(holding->shelf, self->store, &holding->rank);
    holding->attempt->live--;
    self->store->ledger->ranks--;
}

void st_budget_hear_anomalies(st_budget *self)
{
    for (size_t i = 0; i < self->holdings.count; i++) {
        const st_holding *each = self->holdings.items[i];
        for (st_anomaly kind = 0; kind < ST_ANOMALIES; kind++)
            st_attempt_note_anomaly(each->attempt, self->store, kind,
                                    each->vitals ? each->vitals->anomalies[kind] : -1);
    }
}

/* Records. */

static int64_t end_step_of(const st_rank *rank, size_t index)
{
    return index + 1 < rank->segments.count ? rank->segments.items[index + 1].first_step : INT64_MAX;
}

/* The first `count` of the listed segments, and then any anomaly that they hold. */
static void archive_spools(st_budget *self, st_holding *of, const st_rank *listed, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (listed->segments.items[i].is_spool)
            st_archive_file(&of->archive, self->store, listed, listed->segments.items[i],
                            end_step_of(listed, i));
    st_budget_hear_anomalies(self);
}

/* Ranks go on writing while room is made. Without their newest spools, pinned records would seem to be what
 * fills the disk. */
static bool find_backlog(st_budget *self)
{
    bool found = false;
    for (size_t i = 0; i < self->holdings.count; i++) {
        st_holding *each = self->holdings.items[i];
        st_rank listed = {.attempt = each->rank.attempt, .number = each->rank.number};
        size_t known = each->archive.count;
        if (each->vitals && st_rank_list(self->store, &listed, &(st_error){0}) && listed.segments.count)
            archive_spools(self, each, &listed, listed.segments.count - 1);
        found |= each->archive.count > known;
        st_rank_free(&listed);
    }
    return found;
}

/* Steps that no replay can reach any more are not worth their room. The one before shows where it began.
 * The second snapshot before it counts only while the newest steps need not pay for it. */
static void pin_step(st_wanted_steps *wanted, const st_holding *of, int64_t step)
{
    if (step < 0)
        return;
    int64_t first = st_replay_start(of->attempt, of->shelf, step - wanted->may_go, !wanted->may_go);
    int64_t whole = st_archive_whole_since(&of->archive, step);
    for (size_t i = 0; first < whole && i < of->shelf->snapshots.count; i++)
        first = of->shelf->snapshots.items[i].step;
    ST_ADD(wanted->pinned, ((st_step_range){first >= whole && first < step ? first : step - 1, step + 1}));
}

static bool shrink_records(st_budget *self, st_holding *of, bool even_wanted)
{
    st_wanted_steps wanted = {.recent = st_replay_start(of->attempt, of->shelf, INT64_MAX, true),
                              .may_go = even_wanted || !of->attempt->live};
    ST_ADD(wanted.pinned, ((st_step_range){0, FIRST_STEPS}));
    pin_step(&wanted, of, st_anomaly_elsewhere(of->attempt, self->store));
    for (size_t i = 0; i < of->attempt->anomalies.count; i++)
        pin_step(&wanted, of, of->attempt->anomalies.items[i]);
    for (size_t i = 0; i < of->attempt->requested.count; i++) {
        int64_t step = of->attempt->requested.items[i];
        if (st_archive_whole_since(&of->archive, step) <= step)
            ST_ADD(wanted.pinned, ((st_step_range){step, step + 1}));
    }
    bool shrunk = st_archive_shrink(&of->archive, self->store, &of->rank, &wanted);
    free(wanted.pinned.items);
    self->has_given_way |= shrunk;
    return shrunk;
}

/* Of the rank that has most, among those that have any to give. */
static bool give_up_records(st_budget *self, bool even_wanted)
{
    bool *stuck = st_allocate(self->holdings.count, sizeof *stuck);
    size_t largest;
    do {
        largest = ST_NONE;
        uint64_t most = 0;
        for (size_t i = 0; i < self->holdings.count; i++) {
            const st_holding *each = self->holdings.items[i];
            uint64_t weight = st_archive_yield(&each->archive) * (each->attempt->live ? 1 : ENDED_WEIGHT);
            if (!stuck[i] && weight > most) {
                largest = i;
                most = weight;
            }
        }
    } while (largest != ST_NONE &&
             (stuck[largest] = !shrink_records(self, self->holdings.items[largest], even_wanted)));
    free(stuck);
    return largest != ST_NONE;
}

static bool has_room(const st_budget *self, uint64_t size, st_mark under)
{
    return self->store->ledger->disk_used + size <= mark(self, under);
}

/* Snapshots. */

static uint64_t size_of_snapshots(const st_budget *self)
{
    uint64_t size = 0;
    for (size_t i = 0; i < self->holdings.count; i++)
        size += self->holdings.items[i]->shelf->size + self->holdings.items[i]->shelf->incoming.size;
    return size;
}

/* An attempt that is over gives way sooner. A rank's latest goes only for a newer one of its own. */
static st_grade highest_to_go(const st_holding *holding, const st_holding *taker, st_grade level)
{
    if (!holding->attempt->live)
        return level == ST_SPARE ? ST_SPARE : level < ST_OF_STEP_0 ? ST_OF_STEP_0 : ST_AT_ANOMALY;
    return holding == taker || level < ST_LATEST ? level : ST_OF_STEP_0;
}

static bool give_up_snapshot(st_budget *self, const st_holding *taker, st_grade level)
{
    st_holding *largest = NULL;
    size_t victim = ST_NONE;
    for (size_t i = 0; i < self->holdings.count; i++) {
        st_holding *each = self->holdings.items[i];
        if (largest && each->shelf->size <= largest->shelf->size)
            continue;
        size_t own =
            st_choose_victim(each->attempt, each->shelf, self->store, highest_to_go(each, taker, level));
        largest = own == ST_NONE ? largest : each;
        victim = own == ST_NONE ? victim : own;
    }
    if (largest)
        st_shelf_remove(largest->shelf, self->store, &largest->rank, victim);
    self->has_given_way |= largest && level > ST_SPARE;
    return largest != NULL;
}

/* Whether the rank's incoming snapshot would fit if all went that may. */
static bool could_fit(const st_budget *self, const st_holding *taker)
{
    uint64_t size = 0;
    for (size_t i = 0; i < self->holdings.count; i++) {
        const st_holding *each = self->holdings.items[i];
        size += each->shelf->incoming.size +
                st_size_above(each->attempt, each->shelf, self->store, highest_to_go(each, taker, ST_LATEST));
    }
    return size <= mark(self, ST_PINNED_SNAPSHOTS);
}

/* Attempts that are over must not leave the present one without the records for a replay. */
static bool give_up_for_records(st_budget *self)
{
    uint64_t records = 0;
    for (size_t i = 0; i < self->holdings.count; i++)
        records +=
            self->holdings.items[i]->attempt->live ? st_archive_yield(&self->holdings.items[i]->archive) : 0;
    if (records > mark(self, ST_HIGH_WATER) - mark(self, ST_PINNED_SNAPSHOTS))
        return false;
    for (st_grade grade = ST_SPARE; grade <= ST_AT_ANOMALY; grade++) {
        for (size_t i = 0; i < self->holdings.count && self->store->ledger->ranks; i++) {
            st_holding *each = self->holdings.items[i];
            size_t victim = each->attempt->live
                                ? ST_NONE
                                : st_choose_victim(each->attempt, each->shelf, self->store, grade);
            if (victim == ST_NONE)
                continue;
            st_shelf_remove(each->shelf, self->store, &each->rank, victim);
            self->has_given_way = true;
            return true;
        }
    }
    return false;
}

bool st_budget_make_room(st_budget *self, uint64_t size)
{
    if (size > mark(self, ST_RANKS_STOP))
        return false;
    while (!has_room(self, size, ST_HIGH_WATER) &&
           (give_up_for_records(self) || give_up_records(self, false) || find_backlog(self) ||
            give_up_snapshot(self, NULL, ST_SPARE) || give_up_records(self, true)))
        continue;
    return has_room(self, size, ST_HIGH_WATER);
}

/* For the incoming snapshot, of which `more` bytes are not in the ledger yet. */
static bool admit(st_budget *self, st_holding *taker, uint64_t more)
{
    uint64_t most = mark(self, ST_PINNED_SNAPSHOTS);
    if (size_of_snapshots(self) > most && could_fit(self, taker))
        for (st_grade level = ST_SPARE; level <= ST_LATEST; level++)
            while (size_of_snapshots(self) > most && give_up_snapshot(self, taker, level))
                continue;
    if (size_of_snapshots(self) <= most &&
        (st_budget_make_room(self, more) || has_room(self, more, ST_RANKS_STOP)))
        return true;
    taker->refused_size = taker->shelf->incoming.size;
    st_shelf_refuse(taker->shelf, self->store, &taker->rank);
    taker->refused++;
    self->has_given_way = true;
    return false;
}

bool st_budget_take_offer(st_budget *self, st_holding *from, st_message *offer, st_error *error)
{
    offer->answer = ST_HELD;
    if (st_shelf_offer(from->shelf, self->store, &from->rank, offer->step, offer->digest, offer->size))
        return true;
    offer->answer = ST_REFUSED;
    if (!admit(self, from, offer->size))
        return true;
    bool extended = st_shelf_extend_stream(from->shelf, self->store, &from->rank, offer->size, error);
    offer->answer = extended ? ST_GRANTED : ST_REFUSED;
    return extended;
}

bool st_budget_store_snapshot(st_budget *self, st_holding *from, int slot, uint64_t frame_offset,
                              st_error *error)
{
    st_shelf *shelf = from->shelf;
    if (!st_shelf_receive(shelf, self->store, &from->rank, slot, frame_offset, error))
        return false;
    int64_t step = shelf->incoming.step;
    if (step > 0 && step == self->store->ledger->wanted_step)
        st_attempt_note_request(from->attempt, step);
    return !admit(self, from, shelf->incoming.size - shelf->streamed) ||
           st_shelf_write(shelf, self->store, &from->rank, slot, error);
}

void st_budget_thin_out(st_budget *self, st_holding *holding)
{
    uint64_t spare = mark(self, ST_SPARE_SNAPSHOTS);
    for (size_t i = 0; i < self->holdings.count; i++) {
        st_holding *each = self->holdings.items[i];
        if (!each->attempt->live && size_of_snapshots(self) > spare)
            st_thin_out(each->attempt, each->shelf, self->store, &each->rank, (st_shelf_limits){0});
    }
    st_shelf_limits limits = {spare / holding->attempt->shelves.count, self->most_snapshots};
    st_thin_out(holding->attempt, holding->shelf, self->store, &holding->rank, limits);
}

/* For a while it exists in both forms. Without room for that it stays a spool, which readers understand. */
static bool file_spool(st_budget *self, st_holding *of, st_segment segment, int64_t end_step, st_error *error)
{
    st_path name;
    st_segment_name(name, &of->rank, segment);
    uint64_t size = st_file_size(self->store, name) + ST_FILE_OVERHEAD;
    bool fits = st_budget_make_room(self, size) || has_room(self, size, ST_RANKS_STOP);
    if (!st_store_has(self->store, name))
        return true;
    segment.is_spool = !fits || !st_segment_finish(self->store, &of->rank, segment, error);
    st_archive_file(&of->archive, self->store, &of->rank, segment, end_step);
    return !fits || !segment.is_spool;
}

bool st_budget_file_spools(st_budget *self, st_holding *of, bool gone, st_error *error)
{
    st_rank *rank = &of->rank;
    bool filed = st_rank_list(self->store, rank, error);
    const st_segment *all = rank->segments.items;
    size_t count = filed && rank->segments.count ? rank->segments.count - !gone : 0;
    archive_spools(self, of, rank, count);
    for (size_t i = 0; i < count; i++)
        if (all[i].is_spool)
            filed &= file_spool(self, of, all[i], end_step_of(rank, i), error);
    return filed;
}

void st_budget_free(st_budget *self)
{
    for (size_t i = 0; i < self->holdings.count; i++) {
        st_rank_free(&self->holdings.items[i]->rank);
        free(self->holdings.items[i]->archive.items);
        free(self->holdings.items[i]);
    }
    for (size_t i = 0; i < self->attempts.count; i++) {
        st_attempt_free(self->attempts.items[i]);
        free(self->attempts.items[i]);
    }
    free(self->holdings.items);
    free(self->attempts.items);
}
