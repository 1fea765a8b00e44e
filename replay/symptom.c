#include "replay/symptom.h"

#include "replay/ending.h"
#include "store/cursor.h"

#include <sys/wait.h>

static bool has_non_finite_result(const st_log *log, int64_t first)
{
    ST_EACH_ENTRY (entry, log)
        ST_EACH_VALUE (value, log, entry)
            if (entry->step >= first && entry->kind != STEPTRACE_SNAPSHOT &&
                (value->role == STEPTRACE_LOSS ? st_non_finite(&value->summary)
                                               : value->role == STEPTRACE_WEIGHT && value->summary.nans))
                return true;
    return false;
}

static bool is_same_text(const st_log *a, st_string first, const st_log *b, st_string second)
{
    return strcmp(st_log_text(a, first), st_log_text(b, second)) == 0;
}

static bool is_same_failure(const st_log *recorded, const st_entry *failure, const st_log *log,
                            const st_entry *again)
{
    return again && is_same_text(recorded, failure->name, log, again->name) &&
           (failure->line == again->line || is_same_text(recorded, failure->code, log, again->code));
}

st_reproduction st_check_symptom(const st_trace *trace, const st_request *request, const st_plan *plan,
                                 const st_trial *trial, size_t rank)
{
    const st_log *recorded = &plan->ranks.items[rank].points;
    const st_rank_trial *own = &trial->ranks.items[rank];
    const st_entry *failure = st_find_entry(recorded, request->last, STEPTRACE_FAILURE);
    const st_entry *again = st_find_entry(&own->log, request->last, STEPTRACE_FAILURE);
    int64_t status = st_trace_figure(&trace->end, "status", 0);
    int64_t signal = st_trace_figure(&trace->end, "signal", 0);
    signal = st_is_crash(signal) ? signal : 0; /* a kill from outside is not the step's failure */
    bool raised = failure && strcmp(st_log_text(recorded, failure->name), "KeyboardInterrupt") != 0;
    bool ended = !failure && !st_find_entry(recorded, request->last, STEPTRACE_UPDATE) && (status || signal);
    int ending = own->wait_status;
    bool back;
    if ((raised || ended || plan->patience > 0) && st_find_flagged_event(&own->log, STEPTRACE_FAULTED))
        back = true; /* a blocking launch reports it earlier than the recording did, and at another line */
    else if (plan->patience > 0)
        back = trial->stalled;
    else if (raised)
        back = is_same_failure(recorded, failure, &own->log, again);
    else if (ended) /* a wrapping shell reports a signal as 128 plus its number */
        back = !again && !trial->timed_out &&
               (WIFSIGNALED(ending) ? WTERMSIG(ending) == (signal ? signal : status - 128)
                                    : status && WEXITSTATUS(ending) == status);
    else if (has_non_finite_result(recorded, request->first))
        back = has_non_finite_result(&own->log, request->first);
    else
        return ST_NO_SYMPTOM;
    return back ? ST_REPRODUCED : ST_NOT_REPRODUCED;
}
