/* The recorder's side of the budgets: it answers the ranks, passes requests for a snapshot on to them, and
 * writes down what recording costs. */
#ifndef ST_ACCOUNTS_H
#define ST_ACCOUNTS_H

#include "capture/recorder/client.h"

typedef struct {
    st_budget budget;
    int64_t memory_budget, overhead_budget; /* as st_costs has them */
    int64_t looked_at, saved_at;
    int64_t missed; /* the wanted step, if a rank had passed it at the last look */
    bool warned;
} st_accounts;

static inline bool st_accounts_take(uint32_t kind)
{
    return kind == ST_SPOOL_CLOSED || kind == ST_SNAPSHOT_READY || kind == ST_ROOM_WANTED ||
           kind == ST_TENSOR_OFFERED;
}

bool st_accounts_serve(st_accounts *accounts, st_client *from, st_message message, int slot, st_error *error);

void st_accounts_tick(st_accounts *accounts, const st_clients *clients);

bool st_accounts_dismiss(st_accounts *accounts, st_client *gone, st_error *error);

#endif
