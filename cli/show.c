#include "base/text.h"
#include "cli/pack.h"
#include "store/costs.h"
#include "store/damage.h"

/* The costs are only shown, so nothing else reads them. */
static void note_damaged_costs(st_trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        st_log log = {0};
        st_error error = {0};
        if (!st_rank_file_read(&trace->store, &trace->ranks.items[i], ST_COSTS_FILE, &log, &error))
            st_trace_bear(trace, (st_damage){0}, &error);
        st_log_free(&log);
    }
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (st_is_pack(arguments->traces[0]))
        return st_show_pack(arguments->traces[0], arguments, error);
    st_trace trace;
    st_outcome outcome = {0};
    bool read = st_open_argument(&trace, arguments, 0, error);
    trace.tolerates_damage = true;
    read = read && st_outcome_read(&outcome, &trace, error);
    if (read)
        note_damaged_costs(&trace);
    st_describe_damage(&trace, &outcome.notes);
    if (read)
        arguments->reporter->outcome(&trace, &outcome);
    int status = !read ? -1 : trace.damage.count ? ST_EXIT_FINDING : ST_EXIT_OK;
    if (status == ST_EXIT_FINDING)
        st_say("%s is damaged. Next: steptrace verify lists all the damage", trace.store.shown);
    st_outcome_free(&outcome);
    st_trace_close(&trace);
    return status;
}

const st_command st_show_command = {
    .name = "show",
    .help = "Usage: steptrace show DIR [--attempt N] [--json]\n"
            "       steptrace show PACK [--json]\n\n"
            "Prints a trace's steps, ranks, status and symptom, also while the job runs; or what a\n"
            "pack holds. Exits with 1 if it meets damage.\n\nExample:\n  steptrace show run\n",
    .options = "json attempt",
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
