#include "replay/shares.h"

#include "replay/surroundings.h"

#include <stdlib.h>

static bool has_setting(const st_plan *plan, size_t index, const char *name, const char *text)
{
    char *own = st_recorded_setting(&plan->ranks.items[index].launch, name);
    bool same = strcmp(own, text) == 0;
    free(own);
    return same;
}

static size_t end_of_writer(const st_plan *plan, size_t first)
{
    char *writer = st_recorded_setting(&plan->ranks.items[first].launch, "writer");
    size_t end = first + 1;
    while (end < plan->ranks.count && has_setting(plan, end, "writer", writer))
        end++;
    free(writer);
    return end;
}

size_t st_count_writers(const st_plan *plan)
{
    size_t count = 0;
    for (size_t first = 0; first < plan->ranks.count; first = end_of_writer(plan, first))
        count++;
    return count;
}

static st_share *cut(const st_plan *plan, size_t count)
{
    st_share *shares = st_allocate(count, sizeof *shares);
    bool as_recorded = st_count_writers(plan) == count;
    for (size_t i = 0, first = 0; i < count; first = shares[i++].end)
        shares[i] = (st_share){first, as_recorded ? end_of_writer(plan, first)
                                                  : ((i + 1) * plan->ranks.count + count - 1) / count};
    return shares;
}

static bool is_empty(st_share share)
{
    return share.first == share.end;
}

/* Moves each share that is left to the first idle node, or with `by_host` to the first that is its host. */
static void hand_out(const st_plan *plan, const st_fleet *fleet, st_share *left, st_share *given,
                     bool by_host)
{
    for (size_t i = 0; i < fleet->nodes.count; i++) {
        for (size_t node = 0; node < fleet->nodes.count && !is_empty(left[i]); node++) {
            if (is_empty(given[node]) &&
                (!by_host || has_setting(plan, left[i].first, "host", fleet->nodes.items[node].hello.host))) {
                given[node] = left[i];
                left[i] = (st_share){0};
            }
        }
    }
}

st_share *st_share_ranks(const st_plan *plan, const st_fleet *fleet)
{
    st_share *left = cut(plan, fleet->nodes.count);
    st_share *given = st_allocate(fleet->nodes.count, sizeof *given);
    hand_out(plan, fleet, left, given, true);
    hand_out(plan, fleet, left, given, false);
    free(left);
    return given;
}
