#include "replay/symptom.h"

#include "base/crashes.h"
#include "replay/alone_result.h"
#include "replay/ending.h"
#include "store/cursor.h"

#include <sys/wait.h>

const st_entry *st_find_non_finite_result(const st_log *log, int64_t first)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry->step >= first && st_entry_is_point(entry) && entry->kind != STEPTRACE_SNAPSHOT &&
                !(entry->flags & STEPTRACE_WARM_UP) &&
                (value->role == STEPTRACE_LOSS ? st_non_finite(&value->summary)
                                               : value->role == STEPTRACE_WEIGHT && value->summary.nans))
                return entry;
    return NULL;
}

static bool is_same_failure(const st_log *recorded, const st_entry *failure, const st_log *log,
                            const st_entry *again)
{
    return failure && again && st_log_same_text(recorded, failure->name, log, again->name) &&
           (failure->line == again->line || st_log_same_text(recorded, failure->code, log, again->code));
}

static st_reproduction judged(bool back)
{
    return back ? ST_REPRODUCED : ST_NOT_REPRODUCED;
}

static bool has_faulted(const st_rank_trial *own)
{
    return st_find_flagged_event(&own->log, STEPTRACE_FAULTED) != NULL;
}

/* A launcher's status does not say how each of its ranks ended, so any bad end will do there. */
static bool ends_alike(const st_trace *trace, const st_trial *trial, const st_rank_trial *own)
{
    int ending = own->wait_status;
    if (trace->world_size > 1)
        return WIFSIGNALED(ending) ? st_signal_is_crash(WTERMSIG(ending)) : WEXITSTATUS(ending) != 0;
    return !trial->timed_out &&
           (WIFSIGNALED(ending) ? WTERMSIG(ending) == st_ending_signal(trace)
                                : WEXITSTATUS(ending) == st_trace_figure(&trace->end, "status", -1));
}

static st_reproduction check_rank(const st_trace *trace, const st_request *request, const st_plan *plan,
                                  const st_trial *trial, size_t rank)
{
    const st_log *recorded = &plan->ranks.items[rank].points;
    const st_rank_trial *own = &trial->ranks.items[rank];
    const st_entry *failure = st_find_entry(recorded, request->last, STEPTRACE_FAILURE);
    const st_entry *again = st_find_entry(&own->log, request->last, STEPTRACE_FAILURE);
    bool is_unfinished = !st_find_entry(recorded, request->last, STEPTRACE_UPDATE);
    /* A kill from outside is not the step's failure. */
    bool ended = !failure && is_unfinished &&
                 (st_trace_figure(&trace->end, "status", 0) || st_signal_is_crash(st_ending_signal(trace)));
    bool hung = is_unfinished && plan->patience > 0;
    /* A blocking launch reports a fault earlier than the recording did, and at another line. */
    if (st_is_own_failure(recorded, failure))
        return judged(has_faulted(own) || is_same_failure(recorded, failure, &own->log, again));
    if (st_is_cut_off(&own->log) && is_unfinished)
        return ST_REPRODUCED;
    if (hung || ended)
        return judged(has_faulted(own) || (hung && trial->stalled) ||
                      (!again && (!hung || trace->world_size > 1) && ends_alike(trace, trial, own)));
    if (failure && st_is_communication_error(recorded, failure))
        return judged(again && st_is_communication_error(&own->log, again));
    if (st_find_non_finite_result(recorded, request->first))
        return judged(st_find_non_finite_result(&own->log, request->first) != NULL);
    return ST_NO_SYMPTOM;
}

st_reproduction st_check_symptom(const st_trace *trace, const st_request *request, const st_plan *plan,
                                 const st_trial *trial)
{
    if (request->deadlocks) /* the caller knows what to look for */
        return ST_NO_SYMPTOM;
    st_reproduction any = ST_NO_SYMPTOM;
    st_reproduction raised = ST_NO_SYMPTOM;
    for (size_t i = 0; i < plan->ranks.count; i++) {
        const st_rank_plan *rank = &plan->ranks.items[i];
        st_reproduction own = check_rank(trace, request, plan, trial, i);
        any = any == ST_REPRODUCED || own == ST_NO_SYMPTOM ? any : own;
        /* Other ranks fail because of one that raises. */
        if (st_is_own_failure(&rank->points,
                              st_find_entry(&rank->points, request->last, STEPTRACE_FAILURE)) &&
            (raised == ST_NO_SYMPTOM || (request->has_rank && request->rank == rank->number)))
            raised = own;
    }
    return raised == ST_NO_SYMPTOM ? any : raised;
}
