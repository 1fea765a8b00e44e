#include "cli/debugging.h"

#include "base/text.h"
#include "bisect/numbering.h"
#include "replay/debugger.h"
#include "store/cursor.h"

#include <inttypes.h>

static bool check_options(const st_trace *trace, const st_arguments *arguments, st_error *error)
{
    const st_replay_options *options = &arguments->replay;
    bool is_debugger = st_tool_is_debugger(options->under);
    if (arguments->event >= 0 && (!is_debugger || arguments->pdb >= 0))
        return st_fail(error, "--event is for --under gdb or cuda-gdb. Next: give that, or --pdb alone");
    if ((is_debugger || arguments->pdb >= 0) && options->launcher)
        return st_fail(error, "a debugger needs this terminal, which a launcher's ranks lack. Next: run the "
                              "rank alone with --rank, or leave out --launcher");
    if (arguments->debug_rank < 0)
        return true;
    if ((!options->under && arguments->pdb < 0) || arguments->rank >= 0)
        return st_fail(error, "--debug-rank goes with --pdb or --under, and without --rank. Next: steptrace "
                              "replay --help");
    return st_trace_rank(trace, arguments->debug_rank) ||
           st_fail(error, "%s has no rank %" PRId64 ". Next: steptrace show %s", trace->store.shown,
                   arguments->debug_rank, st_quote_path(trace->store.shown).text);
}

/* A terminal serves one debugger. */
static void choose_rank(st_request *request, const st_trace *trace, const st_finding *finding)
{
    st_debugging *debugging = &request->options.debugging;
    if (debugging->has_rank || trace->ranks.count == 0)
        return;
    debugging->has_rank = true;
    debugging->rank = finding && finding->rank >= 0 ? finding->rank : trace->ranks.items[0].number;
    if (trace->ranks.count > 1)
        st_say("debugging rank %" PRId64 "; --debug-rank chooses another", debugging->rank);
}

bool st_prepare_debugging(st_request *request, st_trace *trace, const st_arguments *arguments,
                          st_error *error)
{
    if (!check_options(trace, arguments, error))
        return false;
    int64_t rank = arguments->debug_rank >= 0 ? arguments->debug_rank : arguments->rank;
    int64_t event = arguments->pdb >= 0 ? arguments->pdb : arguments->event;
    request->options.debugging = (st_debugging){.has_rank = rank >= 0,
                                                .rank = rank,
                                                .has_event = event >= 0,
                                                .event = event,
                                                .in_pdb = arguments->pdb >= 0};
    bool is_attended = st_is_attended(&request->options);
    if (!is_attended && !arguments->list)
        return true;
    st_saved saved;
    bool loaded = st_verdict_load(&saved, trace, error);
    const st_finding *finding = st_verdict_finding_in(&saved.verdict, request->last, -1);
    st_number_as_saved(request, &saved, trace);
    if (loaded && is_attended) {
        choose_rank(request, trace, finding);
        request->once = request->deadlocks = true; /* the user may leave anywhere in the step */
    }
    if (!request->has_rank && (is_attended || (finding && finding->rank >= 0))) {
        request->has_rank = true;
        request->rank = is_attended ? request->options.debugging.rank : finding->rank;
    }
    st_saved_free(&saved);
    return loaded;
}

bool st_conclude_debugging(st_replay *replay, const st_request *request, st_error *error)
{
    if (!st_is_attended(&request->options))
        return true;
    const st_debugging *debugging = &request->options.debugging;
    int64_t step = request->last;
    int64_t count = st_count_events(&replay->log, step);
    bool has_ended = st_find_entry(&replay->log, step, STEPTRACE_UPDATE) ||
                     st_find_entry(&replay->log, step, STEPTRACE_FAILURE);
    if (debugging->has_event && has_ended && debugging->event >= count)
        return st_fail(error,
                       "there is no event %" PRId64 ": step %" PRId64 " ran %" PRId64 " on rank %" PRId64
                       ". Next: --list shows them",
                       debugging->event, step, count, replay->rank);
    if (replay->fidelity == ST_DIVERGED)
        ST_ADD(replay->notes,
               st_format("Under a debugger a step runs once, so any difference counts. Next: "
                         "replay it without one, to see whether it needs --no-jump or varies."));
    else if (!has_ended)
        ST_ADD(replay->notes, st_format("The step did not end, and was checked as far as it ran."));
    return true;
}
