#include "bisect/ranks/disagreement.h"

#include <stdlib.h>

typedef struct {
    const st_traffic *traffic;
    const st_channel *channel;
    st_map lines;   /* each rank's sites */
    st_map routine; /* pairs of sites that met while the ranks still agreed */
} scan;

static uint64_t pair_key(uint64_t a, uint64_t b)
{
    return st_hash(&a, sizeof a, b);
}

static uint64_t meeting_key(uint64_t a, uint64_t b)
{
    return a < b ? pair_key(a, b) : pair_key(b, a);
}

static const st_entry *call_at(const scan *self, size_t member, int32_t sequence)
{
    return st_traffic_call(self->traffic, self->channel, self->channel->members.items[member].rank, sequence);
}

/* The first member's calls before a step. */
static int32_t issued_before(const st_channel *channel, int64_t step)
{
    const st_member *first = channel->members.items;
    for (size_t i = first->tallies.count; i-- > 0;)
        if (first->tallies.items[i].step < step)
            return first->tallies.items[i].issued;
    return 0;
}

static void learn_sites(scan *self)
{
    const st_log *calls = &self->traffic->calls;
    for (size_t i = 0; i < self->channel->members.count; i++) {
        const st_entry *call;
        for (int32_t at = issued_before(self->channel, self->channel->parted - 1);
             (call = call_at(self, i, at)); at++) {
            const st_entry *first = call_at(self, 0, at);
            st_need(st_map_set(&self->lines, pair_key(st_call_site(calls, call), i), 0));
            if (first && call->step < self->channel->parted)
                st_need(st_map_set(&self->routine,
                                   meeting_key(st_call_site(calls, first), st_call_site(calls, call)), 0));
        }
    }
}

/* Ranks may make one call from different lines. It is telling only if one of them uses both. */
static bool is_shifted(const scan *self, const st_entry *a, size_t a_member, const st_entry *b,
                       size_t b_member)
{
    if (self->channel->parted == 0) /* nothing shows that their steps and lines should agree */
        return false;
    uint64_t own = st_call_site(&self->traffic->calls, a);
    uint64_t others = st_call_site(&self->traffic->calls, b);
    if (a->step != b->step)
        return true;
    return own != others && st_map_get(&self->routine, meeting_key(own, others)) == ST_NONE &&
           (st_map_get(&self->lines, pair_key(own, b_member)) != ST_NONE ||
            st_map_get(&self->lines, pair_key(others, a_member)) != ST_NONE);
}

/* gloo lets a receive have room to spare. */
static bool was_delivered(const st_channel *channel, int32_t sequence)
{
    bool delivered = channel->is_between_peers;
    for (size_t i = 0; delivered && i < channel->members.count; i++)
        delivered = channel->members.items[i].completed > sequence;
    return delivered;
}

/* Sets `present` to the number of members that made the call. */
static st_disagreement_kind compare_at(const scan *self, int32_t sequence, size_t *present)
{
    const st_log *calls = &self->traffic->calls;
    st_disagreement_kind kind = ST_AGREED;
    const st_entry *first = NULL;
    size_t first_member = 0;
    *present = 0;
    for (size_t i = 0; i < self->channel->members.count; i++) {
        const st_entry *call = call_at(self, i, sequence);
        *present += call != NULL;
        if (call && !first) {
            first = call;
            first_member = i;
        } else if (call && st_call_signature(calls, call) != st_call_signature(calls, first) &&
                   !was_delivered(self->channel, sequence)) {
            kind = ST_UNEQUAL;
        } else if (call && kind == ST_AGREED && is_shifted(self, first, first_member, call, i)) {
            kind = ST_SHIFTED;
        }
    }
    return kind;
}

static void add_parties(st_disagreement *found, const scan *self, int32_t sequence)
{
    const st_log *calls = &self->traffic->calls;
    found->parties.count = 0;
    found->step = INT64_MAX;
    for (size_t i = 0; i < self->channel->members.count; i++) {
        const st_entry *call = call_at(self, i, sequence);
        if (!call)
            continue;
        uint64_t side = found->kind == ST_UNEQUAL ? st_call_signature(calls, call)
                                                  : pair_key(st_call_site(calls, call), (uint64_t)call->step);
        ST_ADD(found->parties, ((st_party){self->channel->members.items[i].rank, call, side}));
        found->step = call->step < found->step ? call->step : found->step;
    }
}

static int32_t first_of_last_calls(const scan *self)
{
    int32_t sequence = 0;
    for (size_t i = 0; i < self->channel->members.count; i++)
        sequence = self->channel->members.items[i].total.issued > sequence
                       ? self->channel->members.items[i].total.issued
                       : sequence;
    size_t present = 0;
    while (sequence > 0 && present < 2)
        compare_at(self, --sequence, &present);
    while (sequence > 0 && (compare_at(self, sequence - 1, &present), present > 1))
        sequence--;
    return sequence;
}

/* The first from `sequence` on at which calls of at least this kind meet, among those that were read; or -1.
 */
static int32_t seek(const scan *self, int32_t sequence, bool unequal_only)
{
    for (size_t present = 2; present > 1; sequence++) {
        st_disagreement_kind kind = compare_at(self, sequence, &present);
        if (kind == ST_UNEQUAL || (kind && !unequal_only))
            return sequence;
    }
    return -1;
}

/* A shift is certain if unequal calls follow it soon. One after which many steps went well may be legal, as
 * under DDP's join(), so unequal calls at the end take its place. */
static void find_in_channel(st_disagreement *found, const st_traffic *traffic, const st_channel *channel)
{
    scan self = {.traffic = traffic, .channel = channel};
    learn_sites(&self);
    int32_t first = seek(&self, issued_before(channel, channel->parted), false);
    int32_t unequal = first < 0 ? -1 : seek(&self, first, true);
    int32_t late = unequal < 0 ? seek(&self, first_of_last_calls(&self), true) : -1;
    found->is_certain = unequal >= 0 || late >= 0;
    found->shifted_since = late >= 0 && first >= 0 ? channel->parted : -1;
    first = late >= 0 ? late : first;
    if (first >= 0) {
        found->kind = compare_at(&self, first, &(size_t){0});
        add_parties(found, &self, first);
    }
    st_map_free(&self.lines);
    st_map_free(&self.routine);
}

/* When the last party got there. */
static int64_t time_of(const st_disagreement *found)
{
    int64_t time = 0;
    for (size_t i = 0; i < found->parties.count; i++)
        time = found->parties.items[i].call->time > time ? found->parties.items[i].call->time : time;
    return time;
}

static bool comes_first(const st_disagreement *a, const st_disagreement *b)
{
    if (a->is_certain != b->is_certain)
        return a->is_certain;
    return a->step != b->step ? a->step < b->step : time_of(a) < time_of(b);
}

void st_disagreement_find(st_disagreement *found, const st_traffic *traffic, bool is_well)
{
    *found = (st_disagreement){0};
    for (size_t i = 0; i < traffic->channels.count; i++) {
        st_disagreement next = {0};
        if (!traffic->channels.items[i].is_even && !(is_well && traffic->channels.items[i].has_graphs))
            find_in_channel(&next, traffic, &traffic->channels.items[i]);
        bool is_earlier = next.kind && (!found->kind || comes_first(&next, found));
        free(is_earlier ? found->parties.items : next.parties.items);
        *found = is_earlier ? next : *found;
    }
    if (found->kind)
        st_disagreement_judge(found, traffic);
}

/* The call that a party made `back` steps earlier, if it has repeated that step's calls so far. */
static const st_entry *precedent(const st_traffic *traffic, const st_party *party, int64_t step, int back)
{
    const st_log *calls = &traffic->calls;
    const st_entry *then = calls->entries.items + traffic->spans.items[party->rank].first;
    while (then < party->call && then->step < step - back)
        then++;
    const st_entry *now = then;
    while (now < party->call && now->step < step)
        now++;
    for (; then < now && now->step == then->step + back &&
           st_call_site(calls, now) == st_call_site(calls, then);
         now++, then++)
        if (now == party->call)
            return then;
    return NULL;
}

static bool is_usual(const st_traffic *traffic, const st_party *party, const st_party *other, int64_t step,
                     int back)
{
    const st_log *calls = &traffic->calls;
    const st_entry *before = party->call ? precedent(traffic, party, step, back) : NULL;
    bool only_sizes_differ = other->call && party->call && party->call->step == other->call->step &&
                             st_call_site(calls, party->call) == st_call_site(calls, other->call);
    return before &&
           (!only_sizes_differ || st_call_signature(calls, before) == st_call_signature(calls, party->call));
}

/* Such as an evaluation's: made in earlier steps, but not in the last. */
static bool is_periodic(const st_traffic *traffic, const st_party *party, int64_t step)
{
    const st_log *calls = &traffic->calls;
    if (!party->call || st_traffic_first_use(traffic, party->call) >= step)
        return false;
    for (const st_entry *call = calls->entries.items + traffic->spans.items[party->rank].first;
         call < party->call; call++)
        if (call->step == step - 1 && st_call_site(calls, call) == st_call_site(calls, party->call))
            return false;
    return true;
}

static void swap_roles(st_disagreement *found)
{
    const st_party *culprit = found->culprit;
    found->culprit = found->witness;
    found->witness = culprit;
}

/* False if several depart from the step that lies `back` before. */
static bool judge_by_habit(st_disagreement *found, const st_traffic *traffic, int back)
{
    size_t unusual = 0;
    const st_party *odd = NULL;
    const st_party *end = found->parties.items + found->parties.count;
    bool is_cycle = found->kind == ST_CYCLE;
    for (const st_party *party = found->parties.items; party < end; party++) {
        const st_party *other = party == found->witness ? found->culprit : found->witness;
        if ((is_cycle || party == found->culprit || party == found->witness) &&
            !(party->call ? is_usual(traffic, party, other, found->step, back)
                          : !is_usual(traffic, other, party, found->step, back))) {
            odd = party;
            unusual++;
        }
    }
    if (unusual != 1)
        return unusual == 0;
    found->witness = odd == found->witness ? found->culprit : found->witness;
    found->culprit = odd;
    found->reason = back == 1 ? "it departs from its own calls of the step before"
                              : "it departs from its own calls of an earlier step, which the other repeats";
    if (back == 1 && is_periodic(traffic, odd, found->step) && found->parties.count == 2) {
        swap_roles(found);
        found->reason = "it passes over a call that was made in earlier steps";
    }
    return true;
}

/* Whether a rank has made this call before, and never another from its line. */
static bool is_as_ever(const st_traffic *traffic, const st_party *party)
{
    const st_log *calls = &traffic->calls;
    bool was_made = false;
    for (const st_entry *call = calls->entries.items + traffic->spans.items[party->rank].first;
         call < party->call; call++) {
        if (st_call_site(calls, call) != st_call_site(calls, party->call))
            continue;
        if (st_call_signature(calls, call) != st_call_signature(calls, party->call))
            return false;
        was_made = true;
    }
    return was_made;
}

static bool is_known(const st_traffic *traffic, const st_party *party, const st_party *other, int64_t step)
{
    const st_log *calls = &traffic->calls;
    return st_call_site(calls, party->call) == st_call_site(calls, other->call)
               ? is_as_ever(traffic, party)
               : st_traffic_first_use(traffic, party->call) < step;
}

/* Whether a rank has gone from its previous call straight to this one before. */
static bool follows_as_before(const st_traffic *traffic, const st_party *party)
{
    const st_log *calls = &traffic->calls;
    for (const st_entry *call = calls->entries.items + traffic->spans.items[party->rank].first + 1;
         call < party->call; call++)
        if (st_call_site(calls, call) == st_call_site(calls, party->call) &&
            st_call_site(calls, call - 1) == st_call_site(calls, party->call - 1))
            return true;
    return false;
}

/* Where both depart from all the steps before, as just after DDP has agreed on its buckets. */
static void judge_by_novelty(st_disagreement *found, const st_traffic *traffic)
{
    if (found->kind == ST_CYCLE || !found->culprit->call || !found->witness->call)
        return;
    bool is_old = is_known(traffic, found->culprit, found->witness, found->step);
    bool is_alike = is_old == is_known(traffic, found->witness, found->culprit, found->step);
    if (is_alike) {
        is_old = follows_as_before(traffic, found->culprit);
        if (is_old == follows_as_before(traffic, found->witness))
            return;
    }
    if (is_old)
        swap_roles(found);
    found->reason = is_alike ? "the order of its last two calls is new, and the other's was seen before"
                             : "its call is new, and the other's was made before";
}

void st_disagreement_judge(st_disagreement *found, const st_traffic *traffic)
{
    st_map sizes = {0};
    const st_party *end = found->parties.items + found->parties.count;
    for (const st_party *party = found->parties.items; party < end; party++)
        st_need(st_map_set(&sizes, party->side, st_map_get(&sizes, party->side) + 1)); /* from ST_NONE to 0 */
    found->witness = found->parties.items;
    for (const st_party *party = found->parties.items; party < end; party++)
        if (st_map_get(&sizes, party->side) > st_map_get(&sizes, found->witness->side))
            found->witness = party;
    found->culprit = NULL;
    for (const st_party *party = found->parties.items; party < end; party++)
        if (party->side != found->witness->side &&
            (!found->culprit || st_map_get(&sizes, party->side) > st_map_get(&sizes, found->culprit->side)))
            found->culprit = party;
    ST_GIVEN(found->culprit); /* there are two sides */
    if (st_map_get(&sizes, found->culprit->side) < st_map_get(&sizes, found->witness->side))
        found->reason = "it is in the minority";
    for (int back = 1; !found->reason && back <= ST_HABIT_STEPS && back <= found->step; back++)
        if (judge_by_habit(found, traffic, back))
            break;
    if (!found->reason)
        judge_by_novelty(found, traffic);
    st_map_free(&sizes);
}
