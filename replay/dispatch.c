#include "replay/dispatch.h"

#include "base/progress.h"
#include "capture/protocol.h"
#include "replay/order.h"
#include "replay/patience.h"
#include "replay/scratch.h"
#include "replay/shares.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

enum {
    TICK_MS = 250,
    STOPPING_SECONDS = 120
};

typedef struct {
    int64_t latest_beat; /* on this machine's clock, or 0 */
    bool has_reported;   /* its ranks have ended, and their files are here */
} node_state;

typedef struct {
    st_trial *trial;
    const st_trial_setup *setup;
    st_fleet fleet;
    st_share *shares;
    node_state *states;
    struct pollfd *watched;
    size_t reported;
    int64_t deadline;
} dispatch;

static bool has_ranks(const dispatch *self, size_t node)
{
    return self->shares[node].end > self->shares[node].first;
}

static const st_hello *holder_of_rendezvous(const dispatch *self)
{
    size_t node = 0;
    while (!has_ranks(self, node) || self->shares[node].first > 0)
        node++;
    return &self->fleet.nodes.items[node].hello;
}

/* The first node on the same machine, or the first with ranks on another. NULL if there is none. */
static const st_hello *find_node(const dispatch *self, const st_hello *own, bool same_machine)
{
    for (size_t i = 0; i < self->fleet.nodes.count; i++) {
        const st_hello *other = &self->fleet.nodes.items[i].hello;
        if (strcmp(other->machine, own->machine) == 0 ? same_machine : !same_machine && has_ranks(self, i))
            return other;
    }
    return NULL;
}

static bool write_doors(const dispatch *self, const char *path, st_error *error)
{
    FILE *file = fopen(path, "we");
    for (size_t i = 0; file && i < self->fleet.nodes.count; i++) {
        const st_contact *door = &self->fleet.nodes.items[i].hello.door;
        for (size_t j = 0; has_ranks(self, i) && j < door->count && j < ST_COUNT(door->hosts); j++)
            fwrite(&(st_door){door->hosts[j], door->port}, sizeof(st_door), 1, file);
    }
    return (file && fclose(file) == 0) || st_fail(error, "cannot write %s: %s", path, strerror(errno));
}

static bool send_order(const dispatch *self, const st_channel *channel, size_t rank, st_error *error)
{
    st_order order = st_order_make(self->setup->plan, rank, self->setup->request, self->setup->kind);
    bool sent = st_send_log(channel, &order.log, error) && st_send_log(channel, order.points, error) &&
                (!order.watches || st_send_log(channel, order.watches, error));
    st_log_free(&order.log);
    return sent;
}

static bool assign(const dispatch *self, size_t index, const char *doors, st_error *error)
{
    const st_fleet_node *node = &self->fleet.nodes.items[index];
    const st_hello *holder = holder_of_rendezvous(self);
    st_share share = self->shares[index];
    st_assignment assignment = {.ranks = share.end - share.first,
                                .all_ranks = self->setup->plan->ranks.count,
                                .holds_rendezvous = strcmp(holder->machine, node->hello.machine) == 0,
                                .rendezvous_port = holder->free_port};
    const st_hello *neighbour = assignment.holds_rendezvous ? find_node(self, holder, false) : holder;
    if (neighbour && assignment.ranks)
        assignment.neighbour = neighbour->door;
    st_path_set(assignment.scratch, "%s", find_node(self, &node->hello, true)->scratch);
    bool sent = st_send(&node->channel, ST_ASSIGNMENT, &assignment, sizeof assignment, error) &&
                st_send_file(&node->channel, doors, UINT64_MAX, error);
    for (size_t rank = share.first; sent && rank < share.end; rank++)
        sent = send_order(self, &node->channel, rank, error);
    return sent;
}

static bool tell_all(const dispatch *self, st_message_type type, st_error *error)
{
    for (size_t i = 0; i < self->fleet.nodes.count; i++)
        if (!self->states[i].has_reported &&
            !st_send(&self->fleet.nodes.items[i].channel, type, NULL, 0, error))
            return false;
    return true;
}

static bool start(const dispatch *self, st_error *error)
{
    st_path doors;
    st_path_set(doors, "%s/" ST_DOORS_FILE, self->setup->scratch);
    bool going = write_doors(self, doors, error);
    for (size_t i = 0; going && i < self->fleet.nodes.count; i++)
        going = assign(self, i, doors, error);
    going = going && tell_all(self, ST_MEET, error);
    for (size_t i = 0; going && i < self->fleet.nodes.count; i++)
        going = st_receive(&self->fleet.nodes.items[i].channel, ST_READY, NULL, 0, error);
    return going && tell_all(self, ST_START, error);
}

static bool receive_results(const dispatch *self, size_t index, st_error *error)
{
    static const char *const files[] = ST_RESULT_FILES;
    const st_channel *channel = &self->fleet.nodes.items[index].channel;
    st_path path;
    bool received = true;
    for (size_t rank = self->shares[index].first; received && rank < self->shares[index].end; rank++) {
        received =
            st_receive(channel, ST_STATUS, &self->trial->ranks.items[rank].wait_status, sizeof(int), error);
        for (size_t i = 0; received && i < ST_COUNT(files); i++) {
            st_scratch_file(path, self->setup->scratch, files[i],
                            self->setup->plan->ranks.items[rank].number);
            received = st_receive_file(channel, path, error);
        }
    }
    st_path_set(path, "%s/refused", self->setup->scratch);
    received = received && st_receive_file(channel, path, error);
    st_path_set(path, "%s/" ST_HIDDEN_CHECKPOINT, self->setup->scratch);
    return received && st_receive_file(channel, path, error);
}

static bool hear(dispatch *self, size_t index, st_error *error)
{
    st_node_progress progress;
    if (!st_receive(&self->fleet.nodes.items[index].channel, ST_PROGRESS, &progress, sizeof progress, error))
        return false;
    int64_t now = st_steady_time();
    int64_t soon = now + (int64_t)ST_STRAGGLER_SECONDS * ST_SECOND;
    self->states[index] = (node_state){progress.silence < 0 ? 0 : now - progress.silence, progress.is_last};
    if (progress.any_ended && soon < self->deadline)
        self->deadline = soon;
    self->trial->timed_out |= progress.timed_out != 0;
    self->reported += progress.is_last != 0;
    return !progress.is_last || receive_results(self, index, error);
}

/* Reads all that has come, since old news of a node would look like silence. */
static bool hear_all(dispatch *self, st_error *error)
{
    size_t count = self->fleet.nodes.count;
    for (int wait = TICK_MS; !st_is_interrupted(); wait = 0) {
        for (size_t i = 0; i < count; i++)
            self->watched[i] = (struct pollfd){
                self->states[i].has_reported ? -1 : self->fleet.nodes.items[i].channel.socket, POLLIN, 0};
        if (poll(self->watched, count, wait) <= 0)
            return true;
        for (size_t i = 0; i < count; i++)
            if (self->watched[i].revents && !hear(self, i, error))
                return false;
    }
    return st_fail(error, "interrupted");
}

static int64_t latest_beat(const dispatch *self)
{
    int64_t latest = 0;
    for (size_t i = 0; i < self->fleet.nodes.count; i++) {
        int64_t beat = self->states[i].latest_beat;
        if (has_ranks(self, i) && !beat)
            return 0;
        latest = beat > latest ? beat : latest;
    }
    return latest;
}

static bool stop(dispatch *self, st_error *error)
{
    int64_t deadline = st_steady_time() + (int64_t)STOPPING_SECONDS * ST_SECOND;
    self->trial->timed_out = true;
    bool going = tell_all(self, ST_STOP, error);
    for (size_t i = 0; going && i < self->fleet.nodes.count; i++)
        while (going && !self->states[i].has_reported)
            going =
                hear_all(self, error) && (self->states[i].has_reported || st_steady_time() < deadline ||
                                          st_fail(error, "%s did not end its ranks. Next: check that node",
                                                  self->fleet.nodes.items[i].hello.host));
    return going;
}

static bool supervise(dispatch *self, st_error *error)
{
    st_patience patience = {.plan = self->setup->plan};
    self->deadline = st_steady_time() + (int64_t)(st_patience_seconds(patience.plan) * ST_SECOND);
    while (hear_all(self, error)) {
        st_progress_tick();
        if (self->reported == self->fleet.nodes.count)
            return true;
        if (st_steady_time() > self->deadline || st_patience_is_spent(&patience, latest_beat(self))) {
            self->trial->stalled = patience.stalled;
            return stop(self, error);
        }
    }
    return false;
}

bool st_dispatch(st_trial *trial, st_trial_setup *setup, st_error *error)
{
    dispatch self = {.trial = trial, .setup = setup};
    bool ran = st_fleet_open(&self.fleet, &setup->request->options, st_count_writers(setup->plan),
                             setup->scratch, &setup->supervision, error);
    if (ran) {
        self.shares = st_share_ranks(setup->plan, &self.fleet);
        self.states = st_allocate(self.fleet.nodes.count, sizeof *self.states);
        self.watched = st_allocate(self.fleet.nodes.count, sizeof *self.watched);
        ran = start(&self, error) && supervise(&self, error);
    }
    st_fleet_close(&self.fleet);
    free(self.watched);
    free(self.states);
    free(self.shares);
    return ran;
}
