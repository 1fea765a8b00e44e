#include "store/costs.h"

#include "base/value.h"

bool st_costs_write(const st_store *store, const st_rank *rank, const st_costs *costs, st_error *error)
{
    st_log log = {0};
    st_log_add_entry(&log, (st_entry){.kind = STEPTRACE_SETTINGS, .time = st_wall_time()});
#define ADD(name) st_log_add_number(&log, STEPTRACE_SETTING, #name, costs->name);
    ST_EACH_COST(ADD)
    bool written = st_rank_file_replace(store, rank, ST_COSTS_FILE, &log, error);
    st_log_free(&log);
    return written;
}

static int64_t figure(const st_log *log, const char *name)
{
    int64_t number = st_value_integer(log, log->entries.items, STEPTRACE_SETTING, name, 0);
    return number < 0 ? 0 : number;
}

bool st_costs_read(st_store *store, const st_rank *rank, st_costs *costs)
{
    st_log log = {0};
    bool found = st_rank_file_read(store, rank, ST_COSTS_FILE, &log, &(st_error){0}) && log.entries.count;
#define READ(name) costs->name = found ? figure(&log, #name) : 0;
    ST_EACH_COST(READ)
    st_log_free(&log);
    return found;
}
