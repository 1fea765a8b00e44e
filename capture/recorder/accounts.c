#include "capture/recorder/accounts.h"

#include "base/text.h"
#include "store/costs.h"
#include "store/wanted.h"

#include <poll.h>
#include <stdlib.h>

enum {
    LOOKS_PER_SECOND = 2,
    SECONDS_BETWEEN_SAVES = 10
};

static void warn_if_short(st_accounts *self, const st_holding *holding)
{
    if (self->warned || !self->budget.has_given_way)
        return;
    self->warned = true;
    char *what =
        holding->refused
            ? st_format("some snapshots, of %s or more, are not kept",
                        st_show_size(holding->refused_size).text)
            : st_format("old snapshots and records give way, and the newest and the first anomaly's last");
    st_say(
        "the disk budget of %s is used up, so %s. The job goes on. Next: steptrace show says which steps can "
        "be replayed; --disk-budget keeps more",
        st_show_size(self->budget.store->ledger->disk_budget).text, what);
    free(what);
}

static void reply(const st_client *to, st_message message, uint32_t kind)
{
    message.kind = kind;
    send(to->socket, &message, sizeof message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static bool answer(st_budget *budget, st_client *from, st_message message, int slot, st_error *error)
{
    bool served = true;
    if (message.kind == ST_SNAPSHOT_READY) { /* the slot is freed first, since deleting can be slow too */
        served = st_budget_store_snapshot(budget, from->holding, slot, message.frame_offset, error);
        reply(from, message, ST_SLOT_FREE);
        st_budget_thin_out(budget, from->holding);
    } else if (message.kind == ST_TENSOR_OFFERED) {
        served = st_budget_take_offer(budget, from->holding, &message, error);
        reply(from, message, ST_ANSWERED);
    } else {
        served = st_budget_file_spools(budget, from->holding, false, error);
        message.answer = st_budget_make_room(budget, message.size) ? ST_GRANTED : ST_REFUSED;
        if (message.kind == ST_ROOM_WANTED)
            reply(from, message, ST_ANSWERED);
    }
    return served;
}

bool st_accounts_serve(st_accounts *self, st_client *from, st_message message, int slot, st_error *error)
{
    st_budget_hear_anomalies(&self->budget);
    bool served = answer(&self->budget, from, message, slot, error);
    warn_if_short(self, from->holding);
    return served;
}

/* A trace without this file is as useful, so a failure goes unreported. */
static void save_costs(const st_accounts *self, const st_client *of)
{
    st_costs costs = of->costs;
    costs.refused = of->holding->refused;
    costs.disk_budget = (int64_t)self->budget.store->ledger->disk_budget;
    costs.memory_budget = self->memory_budget;
    costs.overhead_budget = self->overhead_budget;
    st_costs_write(self->budget.store, &of->rank, &costs, &(st_error){0});
}

static bool has_missed(const st_client *client, int64_t step)
{
    return client->holding && client->vitals && client->vitals->step > step &&
           !st_shelf_find(client->holding->shelf, step) &&
           poll(&(struct pollfd){.fd = client->socket, .events = POLLIN}, 1, 0) == 0;
}

/* A GPU's snapshot arrives some time after its step, so a miss counts only at the second look. */
static void pass_request_on(st_accounts *self, const st_clients *clients)
{
    const st_store *store = self->budget.store;
    int64_t step = st_wanted_read(store);
    store->ledger->wanted_step = step;
    bool missed = false;
    for (size_t i = 0; step && i < clients->count; i++)
        missed |= has_missed(clients->items[i], step);
    if (missed && self->missed == step)
        st_wanted_remove(store, step);
    self->missed = missed ? step : 0;
}

void st_accounts_tick(st_accounts *self, const st_clients *clients)
{
    int64_t now = st_steady_time();
    if (now - self->looked_at < ST_SECOND / LOOKS_PER_SECOND)
        return;
    self->looked_at = now;
    pass_request_on(self, clients);
    if (now - self->saved_at < (int64_t)SECONDS_BETWEEN_SAVES * ST_SECOND)
        return;
    for (size_t i = 0; i < clients->count; i++) {
        st_client *client = clients->items[i];
        if (!client->vitals || client->vitals->costs.elapsed == client->costs.elapsed)
            continue;
        client->costs = client->vitals->costs;
        save_costs(self, client);
        self->saved_at = now;
    }
}

bool st_accounts_dismiss(st_accounts *self, st_client *gone, st_error *error)
{
    bool filed = st_budget_file_spools(&self->budget, gone->holding, true, error);
    save_costs(self, gone);
    st_budget_leave(&self->budget, gone->holding);
    warn_if_short(self, gone->holding);
    return filed;
}
