#include "replay/alone_result.h"

#include "replay/alone.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

/* Why the rank stopped by itself: the entry's name is a word for that, and its detail a clause. */
static const st_entry *find_stop(const st_log *log, const char *word)
{
    ST_EACH_ENTRY (entry, log)
        if (entry->kind == STEPTRACE_ALONE && strcmp(st_log_text(log, entry->name), word) == 0)
            return entry;
    return NULL;
}

bool st_is_cut_off(const st_log *log)
{
    return find_stop(log, "is cut off") != NULL;
}

bool st_alone_settle(st_trial *trial, const st_plan *plan, const st_trace *trace, const st_request *request,
                     st_horizon *horizon, st_error *error)
{
    st_rank_trial *own = trial->ranks.items;
    *horizon = plan->is_gathered ? (st_horizon){0} : st_cut_at_horizon(&own->log);
    const st_entry *need = find_stop(&own->log, "needs peers");
    const char *reason = need ? st_log_text(&own->log, need->detail) : NULL;
    if (need && plan->is_gathered)
        return st_fail(error, "rank %" PRId64 " cannot run alone: %s. Next: steptrace replay, without --rank",
                       request->rank, reason);
    if (horizon->through == ST_THROUGH_NOTHING) {
        st_error_set(error, "its forward pass needs the result of %s", horizon->first_stand_in);
        reason = error->text;
    }
    if (reason)
        return st_refuse_ungathered(trace, request, reason, error);
    if (horizon->through != ST_THROUGH_STEP) { /* how it ended is beyond the horizon too */
        own->wait_status = 0;
        trial->timed_out = trial->stalled = false;
    }
    return true;
}

static void note_horizon(st_replay *replay, const st_plan *plan)
{
    const st_horizon *horizon = &replay->horizon;
    int64_t recorded = 0;
    ST_EACH_ENTRY (entry, &plan->ranks.items[0].points)
        recorded += entry->kind == STEPTRACE_BACKWARD;
    if (horizon->through != ST_THROUGH_STEP)
        ST_ADD(replay->notes,
               st_format(
                   "Only part of the step was checked: its start state, and the inputs and loss of %" PRId64
                   " of %" PRId64 " micro-batches. The replay is shown %s; what follows needs other ranks.",
                   horizon->micro_batches, recorded,
                   horizon->through == ST_THROUGH_BACKWARD ? "to the end of that backward pass"
                                                           : "into that backward pass"));
    if (horizon->stand_ins)
        ST_ADD(replay->notes,
               st_format("%" PRId64
                         " of the events have no digests, since they worked on stand-ins for results, "
                         "beginning with that of %s.",
                         horizon->stand_ins, horizon->first_stand_in));
}

static void note_stops(st_replay *replay)
{
    ST_EACH_ENTRY (entry, &replay->log)
        if (entry->kind == STEPTRACE_ALONE)
            ST_ADD(replay->notes, st_format("Rank %" PRId64 " stopped at %s:%d: %s.", replay->rank,
                                            st_log_text(&replay->log, entry->file), entry->line,
                                            st_log_text(&replay->log, entry->detail)));
}

static bool is_another_job(const st_replay *replay, const st_plan *plan, const st_request *request)
{
    return request->options.withhold || request->options.command || request->once ||
           st_sources_differ(&plan->ranks.items[0].launch, &replay->log);
}

static bool refuse_verdict(const st_replay *replay, const st_trace *trace, const st_request *request,
                           st_error *error)
{
    bool has_failed = st_find_entry(&replay->log, -1, STEPTRACE_FAILURE) && replay->output.count;
    st_error_set(error, "with stand-ins in its place %s%s%s%s, which those may have caused",
                 replay->fidelity == ST_DIVERGED ? replay->comparison.difference
                                                 : "the failure did not come back",
                 has_failed ? " (the job printed: " : "",
                 has_failed ? replay->output.items[replay->output.count - 1] : "", has_failed ? ")" : "");
    return st_refuse_ungathered(trace, request, error->text, error);
}

bool st_alone_conclude(st_replay *replay, const st_plan *plan, const st_trace *trace,
                       const st_request *request, st_error *error)
{
    replay->is_alone = true;
    note_stops(replay);
    if (plan->is_gathered)
        return true;
    if ((replay->fidelity == ST_DIVERGED || replay->symptom == ST_NOT_REPRODUCED) &&
        !is_another_job(replay, plan, request))
        return refuse_verdict(replay, trace, request, error);
    note_horizon(replay, plan);
    if (replay->horizon.through == ST_THROUGH_STEP && replay->horizon.stand_ins == 0)
        return true;
    replay->next = st_command_for_step("gather", trace, request->last, -1);
    ST_ADD(replay->notes, st_format("Next, for all of the step: %s", replay->next));
    return true;
}
