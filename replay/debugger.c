#include "replay/debugger.h"

#include "capture/protocol.h"

#include <fnmatch.h>
#include <stdlib.h>

/* The first process to create the log is the rank, so each `run` begins by removing the last one's. */
#define RERUNNABLE \
    "-ex 'set exec-wrapper /bin/sh -c \"rm -f \\\"\\$" ST_ENV_LOG "\\\"; exec \\\"\\$@\\\"\" sh'"

static int program_length(const char *under)
{
    size_t blanks = strspn(under, " \t");
    return (int)(blanks + strcspn(under + blanks, " \t"));
}

static bool starts(const char *under, const char *pattern)
{
    char *program = under ? st_format("%.*s", program_length(under), under) : NULL;
    bool matches = program && fnmatch(pattern, program, FNM_EXTMATCH) == 0;
    free(program);
    return matches;
}

bool st_tool_is_debugger(const char *under)
{
    return starts(under, "?(*[/ ])?(cuda-)gdb");
}

bool st_is_attended(const st_replay_options *options)
{
    return options->debugging.in_pdb || st_tool_is_debugger(options->under);
}

static bool is_chosen(const st_replay_options *options, int64_t rank)
{
    return !options->debugging.has_rank || options->debugging.rank == rank;
}

char *st_tool_words(const st_replay_options *options, int64_t rank)
{
    const char *under = options->under;
    if (!under || !is_chosen(options, rank))
        return NULL;
    if (!st_tool_is_debugger(under))
        return st_format("%s", under);
    int length = program_length(under);
    bool ends_options = fnmatch("* ?(-)-args*( )", under, FNM_EXTMATCH) == 0;
    return st_format("%.*s %s%s%s", length, under, RERUNNABLE, under + length, ends_options ? "" : " --args");
}

static void set(st_log *order, const char *name, const char *value)
{
    st_log_add_text(order, STEPTRACE_ENVIRONMENT, name, value);
}

void st_debugger_instruct(st_log *order, const st_replay_options *options, int64_t rank)
{
    const st_debugging *debugging = &options->debugging;
    if (options->under || debugging->in_pdb) {
        set(order, ST_ENV_UNHURRIED, "1");
        set(order, "TORCH_NCCL_ENABLE_MONITORING", "0");
    }
    if (!is_chosen(options, rank))
        return;
    bool is_debugger = st_tool_is_debugger(options->under);
    st_log_add_number(order, STEPTRACE_SETTING, "unhurried", options->under || debugging->in_pdb);
    st_log_add_number(order, STEPTRACE_SETTING, "attended", st_is_attended(options));
    /* Other tools, such as env and valgrind, become the job rather than start it. */
    st_log_add_number(order, STEPTRACE_SETTING, "free_tool",
                      is_debugger || starts(options->under, "?(*[/ ])compute-sanitizer"));
    char event[32];
    snprintf(event, sizeof event, "%" PRId64, debugging->event);
    if (debugging->has_event)
        set(order, ST_ENV_BREAKPOINT, event);
    if (debugging->has_event && (debugging->in_pdb || is_debugger))
        set(order, debugging->in_pdb ? ST_ENV_PDB : ST_ENV_TRAP, "1");
}
