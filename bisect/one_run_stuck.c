/* What the watchdog's stacks say about a hang. */
#include "bisect/one_run.h"
#include "bisect/ranks/standstill.h"

#include <inttypes.h>

#define INSTALLED "-packages/"

enum {
    MOST_FRAMES_SHOWN = 8
};

void st_add_stacks(st_finding *finding, const st_stacks *stacks)
{
    const st_strings *frames = stacks->python.count ? &stacks->python : &stacks->native;
    for (size_t i = 0, shown = 0; i < frames->count && shown < MOST_FRAMES_SHOWN; i++) {
        const char *installed = strstr(frames->items[i], INSTALLED);
        if (!strstr(frames->items[i], "/python/steptrace/"))
            ST_ADD(finding->details, st_format("%s %s", shown++ ? "     called from" : "its stack was at",
                                               installed ? installed + strlen(INSTALLED) : frames->items[i]));
    }
    for (size_t i = 0; !frames->count && i < stacks->notes.count; i++)
        ST_ADD(finding->details, st_format("it has no stack: %s", stacks->notes.items[i]));
}

static bool add_stuck(st_search *self, const char *how)
{
    const st_rank_outcome *rank = self->outcome;
    bool is_exact = rank->stacks.source.file || rank->failure.source.file || rank->has_left;
    st_finding finding =
        st_finding_in_step("stuck", self->verdict->symptom.step,
                           st_format("rank %" PRId64 " %s%s", rank->rank, how,
                                     is_exact ? "" : "; this is the last line that it logged"));
    finding.source =
        rank->has_left && !rank->stacks.source.file ? (st_source){0} : st_source_copy(st_last_place(rank));
    finding.phase = rank->stacks.in_loader ? "data" : NULL;
    st_verdict_insert(self->verdict, 0, finding);
    return true;
}

bool st_diagnose_from_stack(st_search *self)
{
    if (self->outcome->stacks.in_loader) /* a replay is given its batches */
        return add_stuck(self, "is stuck in its data loader");
    if (self->outcome->has_left)
        return add_stuck(self, "has finished its script, and is stuck in shutting down");
    /* Without others that wait for it, a rank may only be waiting for its device. */
    if (self->all->standstill->kind != ST_STUCK_RANK)
        return false;
    if (!st_search_try(self, self->verdict->symptom.step))
        return add_stuck(self, "is stuck outside any collective");
    if (self->window.replay.timed_out && self->window.replay.fidelity != ST_DIVERGED)
        return false;
    self->verdict->reproduction = ST_NOT_REPRODUCED;
    return add_stuck(self, "is stuck outside any collective, though not in a replay");
}
