#include "base/text.h"
#include "cli/pack.h"
#include "store/cursor.h"

#include <inttypes.h>

static bool read_events(st_trace *trace, const st_arguments *arguments, st_log *log, st_error *error)
{
    if (arguments->step < 0)
        return st_fail(error, "events needs --step N. Next: steptrace events --help");
    const st_rank *rank = arguments->rank < 0 && trace->ranks.count ? trace->ranks.items
                                                                    : st_trace_rank(trace, arguments->rank);
    if (!rank)
        return st_fail(error, "%s has no such rank. Next: steptrace show %s", trace->store.shown,
                       st_quote_path(trace->store.shown).text);
    if (!st_read_steps(trace, rank, arguments->step, arguments->step, log, error))
        return false;
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_event(entry))
            return true;
    return st_fail(
        error,
        "%s holds no events of step %" PRId64 ": only record --events stores them. Next: steptrace "
        "replay %s --step %" PRId64 " --list",
        trace->store.shown, arguments->step, st_quote_path(trace->store.shown).text, arguments->step);
}

static int list_pack(const st_arguments *arguments, st_error *error)
{
    st_pack pack;
    bool opened = st_open_pack_argument(&pack, arguments, error);
    if (opened)
        arguments->reporter->events(pack.step, &pack.log);
    st_pack_close(&pack);
    return opened ? ST_EXIT_OK : -1;
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (st_is_pack(arguments->traces[0]))
        return list_pack(arguments, error);
    st_trace trace;
    st_log log = {0};
    bool read = st_open_argument(&trace, arguments, 0, error) && read_events(&trace, arguments, &log, error);
    if (read)
        arguments->reporter->events(arguments->step, &log);
    st_log_free(&log);
    st_trace_close(&trace);
    return read ? ST_EXIT_OK : -1;
}

const st_command st_events_command = {
    .name = "events",
    .help = "Usage: steptrace events DIR --step N [--rank R] [--attempt N] [--json]\n"
            "       steptrace events PACK [--json]\n\n"
            "Lists the operators and kernels that record --events stored of a step, or those of a pack.\n"
            "Runs nothing.\n\nExample:\n  steptrace events run --step 14\n",
    .options = "json step rank attempt",
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
