#include "base/text.h"
#include "bisect/search.h"

#include <inttypes.h>
#include <stdlib.h>

bool st_window_show(st_window *window, int64_t last, int64_t depth, st_verdict *verdict, st_error *error)
{
    int64_t first = last > depth ? last - depth : 0;
    if (window->has_run && window->request.first == first && window->request.last == last)
        return true;
    st_replay *replay = &window->replay;
    st_replay_free(replay);
    window->request.first = first;
    window->request.last = last;
    window->has_run = st_replay_run(replay, window->trace, &window->request, error);
    if (!window->has_run)
        return false;
    verdict->trials += replay->trials;
    verdict->steps_run = replay->steps_run;
    verdict->fidelity = replay->fidelity > verdict->fidelity ? replay->fidelity : verdict->fidelity;
    if (replay->varying && !verdict->varying)
        verdict->varying = st_describe_event(&replay->varying_log, replay->varying);
    st_verdict_copy_notes(verdict, &replay->notes);
    return true;
}

void st_window_expire(st_window *window)
{
    window->has_run = false;
}

void st_window_focus(st_window *window, int64_t rank, st_verdict *verdict)
{
    window->request.has_rank = true;
    window->request.rank = verdict->examined = rank;
    st_replay_focus(&window->replay, rank);
}

char *st_trace_arguments(const st_trace *trace)
{
    char attempt[32];
    snprintf(attempt, sizeof attempt, "%" PRId64, trace->attempt);
    return st_quote(
        (const char *[]){trace->store.shown, trace->superseded ? "--attempt" : NULL, attempt, NULL});
}

void st_suggest_replay(st_verdict *verdict, const st_trace *trace, int64_t step)
{
    char *path = st_trace_arguments(trace);
    free(verdict->next);
    const st_finding *first = verdict->findings.count ? verdict->findings.items : NULL;
    /* Only PyTorch's operators can be packed. */
    if (first && first->step == step && first->rank >= 0 && first->op &&
        strstr(first->op, "aten.") == first->op)
        verdict->next =
            st_format("steptrace pack %s --step %" PRId64 " --rank %" PRId64 " -o step-%" PRId64 ".h5", path,
                      step, first->rank, step);
    else
        verdict->next = st_format("steptrace replay %s --step %" PRId64 " --verbose", path, step);
    free(path);
}
