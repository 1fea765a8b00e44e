#include "bisect/ranks/standstill.h"

#include <fnmatch.h>
#include <stdlib.h>

/* Where ptrace is forbidden, a native stack may be little more than its top. */
enum {
    FEWEST_TELLING_FRAMES = 8
};

/* Ranks that are ended together do not end at quite the same moment. */
static const int64_t together = ST_SECOND / 2;
/* In a job that is starting or still runs, and was given no timeout, a rank may be compiling or loading. */
static const int64_t long_without_habits = 60LL * ST_SECOND;

typedef struct {
    st_standstill *result;
    const st_trace *trace;
    const st_rank_outcome *ranks;
    size_t count;
} scene;

static int64_t stopped_at(const st_rank_outcome *rank)
{
    return rank->failure.kind ? rank->failed_at : rank->stacks.ended_at;
}

/* What the ranks show together. */
typedef struct {
    st_pace pace;
    int64_t until; /* when the first stopped, or INT64_MAX if the job runs or steptrace was killed with it */
    bool has_stacks;  /* the watchdog saw each stall. It knows of work that is not logged, such as an
                         evaluation */
    bool was_watched; /* to the end */
    bool has_timed_out, is_starting;
} silence;

static silence measure_silence(const scene *self)
{
    const st_log *end = &self->trace->end;
    silence all = {.until = st_interrupted_at(self->trace),
                   .has_stacks = true,
                   .was_watched = true,
                   .is_starting = true};
    all.until = end->entries.count && all.until == INT64_MAX ? end->entries.items[0].time : all.until;
    for (const st_rank_outcome *rank = self->ranks; rank < self->ranks + self->count; rank++) {
        all.pace.last = rank->pace.last > all.pace.last ? rank->pace.last : all.pace.last;
        all.pace.pause = rank->pace.pause > all.pace.pause ? rank->pace.pause : all.pace.pause;
        all.is_starting &= rank->steps == 0;
        if (rank->has_left)
            continue;
        all.until = stopped_at(rank) && stopped_at(rank) < all.until ? stopped_at(rank) : all.until;
        all.has_stacks &= rank->stacks.taken_at != 0;
        all.was_watched &= rank->stacks.ended_at != 0;
        all.has_timed_out |= rank->has_timed_out;
    }
    return all;
}

static bool has_hung(const scene *self)
{
    silence all = measure_silence(self);
    if (self->trace->stall.entries.count || all.has_timed_out)
        return true;
    int64_t until = all.until == INT64_MAX ? st_wall_time() : all.until;
    if ((self->trace->running || all.is_starting) && until - all.pace.last < long_without_habits)
        return false;
    return all.has_stacks ||
           (!all.was_watched && all.until < INT64_MAX && st_is_long_silence(all.pace, until));
}

/* The calls that all members made, and those that any finished. */
typedef struct {
    int32_t matched, completed;
} progress;

static progress progress_of(const st_channel *channel)
{
    progress made = {INT32_MAX, 0};
    for (size_t i = 0; !channel->is_loose && i < channel->members.count; i++) {
        const st_member *member = &channel->members.items[i];
        made.matched = member->total.issued < made.matched ? member->total.issued : made.matched;
        made.completed = member->completed > made.completed ? member->completed : made.completed;
    }
    return made;
}

/* A send or a receive may stay open while its rank goes on with other work. */
static bool is_posted_ahead(const st_rank_outcome *rank, const st_entry *call)
{
    const st_strings *frames = &rank->stacks.native;
    for (size_t i = 0; i < frames->count; i++)
        if (fnmatch("*@(gloo|c10d|nccl|libcuda|Future::wait)*", frames->items[i], FNM_EXTMATCH) == 0)
            return call->step + 1 < rank->steps;
    return frames->count > FEWEST_TELLING_FRAMES || call->step < rank->steps;
}

/* A call that a member has not made comes before one that only has not finished. */
static void offer_wait(scene *self, const st_channel *channel, const st_member *member, progress made)
{
    const st_rank_outcome *rank = &self->ranks[member->rank];
    bool is_ahead = member->total.issued > made.matched;
    /* A rank that dies or holds the GIL leaves its last calls unmarked, and a send that failed looks
     * finished. */
    int32_t open = member->completed - (channel->is_between_peers && rank->has_lost_a_peer && is_ahead);
    int32_t least = is_ahead ? made.matched : made.completed;
    int32_t sequence = open > least ? open : least;
    const st_entry *call = st_traffic_call(&self->result->traffic, channel, member->rank, sequence);
    st_wait *wait = &self->result->waits[member->rank];
    if (call && !rank->has_left && !rank->stacks.in_loader &&
        !(channel->is_between_peers && is_posted_ahead(rank, call)) &&
        (!wait->call || (is_ahead != wait->is_unmatched ? is_ahead : call < wait->call)))
        *wait = (st_wait){call, channel, is_ahead};
}

static void find_waits(scene *self)
{
    const st_traffic *traffic = &self->result->traffic;
    for (size_t i = 0; i < traffic->channels.count; i++) {
        const st_channel *channel = &traffic->channels.items[i];
        progress made = progress_of(channel);
        for (size_t j = 0; !channel->is_settled && j < channel->members.count; j++)
            offer_wait(self, channel, &channel->members.items[j], made);
    }
    const st_disagreement *found = &self->result->disagreement;
    if (found->kind != ST_UNEQUAL)
        return;
    const st_channel *channel = st_traffic_channel_of(traffic, found->culprit->call);
    int32_t completed = progress_of(channel).completed;
    for (size_t i = 0; i < found->parties.count; i++) {
        const st_party *party = &found->parties.items[i];
        if (self->result->waits[party->rank].channel == channel && completed <= party->call->ordinal)
            self->result->waits[party->rank].call = party->call; /* a device's later calls queue behind it */
    }
}

bool st_is_awaited(const st_standstill *standstill, size_t rank, const st_member *member)
{
    const st_wait *wait = &standstill->waits[rank];
    const st_wait *theirs = &standstill->waits[member->rank];
    if (wait->channel->is_loose || member->rank == rank)
        return false;
    /* On a device, a call that was made still queues behind earlier ones. */
    const st_entry *queued =
        st_traffic_call(&standstill->traffic, wait->channel, member->rank, wait->call->ordinal);
    return member->total.issued <= wait->call->ordinal ||
           (theirs->call && theirs->channel != wait->channel && queued && theirs->call < queued &&
            !(theirs->call->flags & queued->flags & STEPTRACE_BATCHED) &&
            member->completed <= wait->call->ordinal);
}

/* By rank: one that it waits for, if possible one that waits for none. */
static size_t *find_awaited(const scene *self)
{
    const st_wait *waits = self->result->waits;
    size_t *awaited = st_allocate(self->count, sizeof *awaited);
    st_map alike = {0};
    for (size_t rank = 0; rank < self->count; rank++) {
        const st_channel *channel = waits[rank].channel;
        uint64_t key = channel ? st_hash(&channel, sizeof(void *), (uint64_t)waits[rank].call->ordinal) : 0;
        size_t twin = channel ? st_map_get(&alike, key) : ST_NONE;
        awaited[rank] = twin == ST_NONE ? ST_NONE : awaited[twin];
        for (size_t i = 0; channel && twin == ST_NONE && i < channel->members.count; i++) {
            const st_member *member = &channel->members.items[i];
            if ((awaited[rank] == ST_NONE || (waits[awaited[rank]].call && !waits[member->rank].call)) &&
                st_is_awaited(self->result, rank, member))
                awaited[rank] = member->rank;
        }
        st_need(st_map_set(&alike, key, rank));
    }
    st_map_free(&alike);
    return awaited;
}

/* The rank that ended well before any other did, or before another lost it. */
static size_t find_dead(const scene *self)
{
    const st_rank_outcome *first = NULL;
    for (const st_rank_outcome *rank = self->ranks; rank < self->ranks + self->count; rank++)
        if (!rank->exited && !rank->failure.kind && rank->stacks.ended_at &&
            (!first || rank->stacks.ended_at < first->stacks.ended_at))
            first = rank;
    const st_log *stall = &self->trace->stall;
    if (!first || first->stacks.ended_at > st_interrupted_at(self->trace) - together ||
        (stall->entries.count && first->stacks.ended_at > stall->entries.items[0].time))
        return ST_NONE;
    size_t position = (size_t)(first - self->ranks);
    bool is_missed = false;
    for (const st_rank_outcome *rank = self->ranks; rank < self->ranks + self->count; rank++) {
        if (rank->failure.kind && (rank->has_timed_out || !rank->has_lost_a_peer) &&
            rank->failed_at < first->stacks.ended_at)
            return ST_NONE;
        is_missed |= rank != first && !rank->has_left &&
                     (rank->has_lost_a_peer || !stopped_at(rank) ||
                      stopped_at(rank) > first->stacks.ended_at + together);
    }
    /* NCCL's timeout aborts a rank that waits. */
    bool waited =
        self->result->waits[position].call && st_is_long_silence(first->pace, first->stacks.ended_at);
    bool was_stuck = first->stacks.taken_at && self->result->is_hang;
    bool was_ended =
        !st_ending_signal(self->trace) && !self->result->is_hang && !self->result->waits[position].call;
    for (size_t i = 0; was_ended && i < self->count; i++) /* its launcher is quick to end the others */
        is_missed |=
            self->result->waits[i].call && self->result->waits[i].call->time > first->stacks.ended_at;
    return is_missed && !waited && !was_stuck ? position : ST_NONE;
}

static void note_exit(scene *self, size_t waiter, size_t gone)
{
    st_disagreement *found = &self->result->disagreement;
    const st_wait *wait = &self->result->waits[waiter];
    *found = (st_disagreement){ST_EXITED, wait->call->step, .reason = NULL};
    found->step = self->ranks[gone].steps < found->step ? self->ranks[gone].steps : found->step;
    for (size_t i = 0; i < wait->channel->members.count; i++) {
        size_t rank = wait->channel->members.items[i].rank;
        const st_entry *call =
            st_traffic_call(&self->result->traffic, wait->channel, rank, wait->call->ordinal);
        if (call || self->ranks[rank].has_left)
            ST_ADD(found->parties, ((st_party){rank, call, call != NULL}));
    }
}

static void note_cycle(scene *self, const size_t *awaited, size_t start)
{
    st_disagreement *found = &self->result->disagreement;
    *found = (st_disagreement){ST_CYCLE, INT64_MAX, .reason = NULL};
    for (size_t rank = start; !found->parties.count || rank != start; rank = awaited[rank]) {
        const st_entry *call = self->result->waits[rank].call;
        ST_ADD(found->parties, ((st_party){rank, call, rank}));
        found->step = call->step < found->step ? call->step : found->step;
    }
}

/* Follows the waits from each rank to one that does not wait, or round a cycle. */
static void follow_waits(scene *self, const size_t *awaited)
{
    st_standstill *result = self->result;
    size_t *reached_from = st_allocate(self->count, sizeof *reached_from);
    for (size_t start = 0; start < self->count && result->kind != ST_MISMATCH; start++) {
        size_t waiter = start;
        size_t rank = start;
        for (; awaited[rank] != ST_NONE && !reached_from[rank]; rank = awaited[rank]) {
            reached_from[rank] = start + 1;
            waiter = rank;
        }
        if (rank != waiter && self->ranks[rank].has_left)
            note_exit(self, waiter, rank);
        else if (reached_from[rank] == start + 1 && result->is_hang)
            note_cycle(self, awaited, rank);
        bool is_stuck = rank != waiter && !result->waits[rank].call;
        bool is_undelivered = result->waits[rank].call && awaited[rank] == ST_NONE;
        if (result->disagreement.kind) {
            result->kind = ST_MISMATCH;
        } else if (result->is_hang && result->kind != ST_STUCK_RANK &&
                   (is_stuck || (is_undelivered && !result->kind))) {
            result->kind = is_stuck ? ST_STUCK_RANK : ST_UNDELIVERED;
            result->cause = rank;
        }
    }
    free(reached_from);
}

/* Calls that fit by chance are the cause only if a rank now waits in their channel, for one that has gone on.
 */
static bool is_explained_by(const scene *self, const st_disagreement *shift)
{
    const st_traffic *traffic = &self->result->traffic;
    const st_disagreement *found = &self->result->disagreement;
    for (size_t i = 0; shift->kind && i < found->parties.count; i++)
        if (found->parties.items[i].call && st_traffic_channel_of(traffic, found->parties.items[i].call) ==
                                                st_traffic_channel_of(traffic, shift->culprit->call))
            return true;
    return false;
}

static void look_at_waits(scene *self)
{
    st_standstill *result = self->result;
    st_disagreement shift = result->disagreement;
    result->disagreement = (st_disagreement){0};
    size_t dead = find_dead(self);
    size_t *awaited = find_awaited(self);
    if (dead != ST_NONE) {
        result->kind = ST_DEAD_RANK;
        result->cause = dead;
    } else {
        follow_waits(self, awaited);
    }
    free(awaited);
    bool is_explained = is_explained_by(self, &shift);
    free(is_explained ? result->disagreement.parties.items : shift.parties.items);
    if (is_explained)
        result->disagreement = shift;
    else if (result->kind == ST_MISMATCH)
        st_disagreement_judge(&result->disagreement, &result->traffic);
}

bool st_standstill_find(st_standstill *standstill, st_trace *trace, const st_outcome *outcome,
                        st_error *error)
{
    scene self = {standstill, trace, outcome->ranks.items, outcome->ranks.count};
    bool went_well = outcome->status == ST_FINISHED;
    bool has_raised = false;
    bool has_gap = false;
    for (size_t i = 0; i < self.count; i++) {
        has_raised |= self.ranks[i].has_raised;
        has_gap |= self.ranks[i].gap != NULL;
    }
    standstill->waits = st_allocate(self.count, sizeof *standstill->waits);
    if (!st_traffic_finish(&standstill->traffic, trace, !went_well, error))
        return false;
    standstill->is_hang = !went_well && has_hung(&self);
    bool is_well = went_well || (outcome->status == ST_RUNNING && !standstill->is_hang);
    st_disagreement_find(&standstill->disagreement, &standstill->traffic, is_well);
    if (!is_well)
        find_waits(&self);
    if (standstill->disagreement.is_certain)
        standstill->kind = ST_MISMATCH;
    else if (!is_well && !has_raised && !has_gap)
        look_at_waits(&self);
    if (standstill->kind == ST_MISMATCH && standstill->disagreement.culprit)
        standstill->cause = standstill->disagreement.culprit->rank;
    return true;
}

void st_standstill_free(st_standstill *standstill)
{
    st_traffic_free(&standstill->traffic);
    free(standstill->disagreement.parties.items);
    free(standstill->waits);
}
