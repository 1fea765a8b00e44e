#include "nightly/changes.h"

#include "base/environment.h"
#include "base/value.h"
#include "nightly/portable.h"
#include "replay/surroundings.h"
#include "store/baseline.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <stdlib.h>

/* Takes both texts over. */
static void add_if_changed(st_strings *lines, const char *name, char *was, char *is)
{
    if (strcmp(was ? was : "", is ? is : "") != 0)
        ST_ADD(*lines, st_format("%s: %s, now %s", name, was ? was : "unset", is ? is : "unset"));
    free(was);
    free(is);
}

static char *text_in(const st_log *log, uint32_t kind, uint16_t role, const char *name)
{
    return st_value_bytes(log, st_value_find(log, st_find_entry(log, 0, kind), role, name));
}

/* Each log has variables that the other lacks. */
static void compare_variables(st_changes *changes, const st_log *before, const st_log *now)
{
    for (const st_log *log = before; log; log = log == before ? now : NULL) {
        const st_entry *launch = st_find_entry(log, 0, STEPTRACE_LAUNCH);
        if (!launch)
            return;
        ST_EACH_VALUE (value, log, launch) {
            const char *name = st_log_text(log, value->name);
            if (value->role != STEPTRACE_ENVIRONMENT || !st_variable_steers_arithmetic(name) ||
                (log == now &&
                 st_value_find(before, st_find_entry(before, 0, STEPTRACE_LAUNCH), value->role, name)))
                continue;
            add_if_changed(&changes->environment, name, text_in(before, STEPTRACE_LAUNCH, value->role, name),
                           text_in(now, STEPTRACE_LAUNCH, value->role, name));
        }
    }
}

static void compare_source(st_changes *changes, const st_log *before, const st_run *run, const st_log *now,
                           const st_value *value)
{
    const st_entry *settings = st_find_entry(before, 0, STEPTRACE_SETTINGS);
    char *name = st_portable_path(run->checkout.root, run->directory, st_log_text(now, value->name));
    const st_value *twin = st_value_find(before, settings, STEPTRACE_SOURCE, name);
    twin = twin ? twin : st_value_find(before, settings, STEPTRACE_SOURCE, st_log_text(now, value->name));
    changes->knows_sources |= twin != NULL;
    if (twin && !st_digest_equal(twin->summary.digest, value->summary.digest)) {
        ST_ADD(changes->code, st_format("%s has changed", name));
        changes->in_sources = true;
    }
    free(name);
}

/* The switches are the job's own to set, and variables are compared as the job found them. */
static void compare_settings(st_changes *changes, const st_log *before, const st_run *run, const st_log *now)
{
    const st_entry *settings = st_find_entry(now, 0, STEPTRACE_SETTINGS);
    if (!settings || !st_find_entry(before, 0, STEPTRACE_SETTINGS))
        return;
    ST_EACH_VALUE (value, now, settings) {
        const char *name = st_log_text(now, value->name);
        bool is_switch =
            fnmatch("@(deterministic *|cudnn.*|oneDNN|float32 *|TF32 *)", name, FNM_EXTMATCH) == 0;
        char *was = value->role == STEPTRACE_SETTING && !st_variable_steers_arithmetic(name)
                        ? text_in(before, STEPTRACE_SETTINGS, value->role, name)
                        : NULL;
        if (was)
            add_if_changed(is_switch ? &changes->code : &changes->environment, name, was,
                           st_value_bytes(now, value));
        if (value->role == STEPTRACE_SOURCE)
            compare_source(changes, before, run, now, value);
    }
}

static char *portable_command(const st_trace *trace, const st_checkout *checkout)
{
    st_strings command = st_recorded_command(&trace->run);
    st_strings words = st_portable_command(checkout->root, checkout->directory, command.items);
    char *line = st_quote((const char *const *)words.items);
    st_strings_free(&command);
    st_strings_free(&words);
    return line;
}

static void compare_revisions(st_changes *changes, const st_trace *before, const st_checkout *now)
{
    char *commit = st_trace_setting(before, "commit");
    if (commit && now->commit.id[0])
        add_if_changed(&changes->code, "commit", st_format("%.12s", commit),
                       st_format("%.12s", now->commit.id));
    if (now->is_dirty)
        ST_ADD(changes->code, st_format("the checkout has uncommitted changes"));
    if (st_trace_figure(&before->run, "dirty", 0))
        ST_ADD(changes->code, st_format("the baseline was made with uncommitted changes"));
    free(commit);
}

bool st_changes_find(st_changes *changes, st_trace *before, st_run *now, st_error *error)
{
    *changes = (st_changes){0};
    if (!before->ranks.count || !now->trace.ranks.count)
        return true;
    st_log logs[2] = {0};
    bool read = st_read_steps(before, before->ranks.items, 0, 0, &logs[0], error) &&
                st_read_steps(&now->trace, now->trace.ranks.items, 0, 0, &logs[1], error);
    compare_revisions(changes, before, &now->checkout);
    size_t revisions = changes->code.count;
    add_if_changed(&changes->code, "command", portable_command(before, &now->checkout),
                   portable_command(&now->trace, &now->checkout));
    changes->in_command = changes->code.count > revisions;
    if (now->standing == ST_RUN_OTHER_RANKS)
        add_if_changed(&changes->environment, "ranks", st_format("%zu", before->ranks.count),
                       st_format("%zu", now->trace.ranks.count));
    compare_settings(changes, &logs[0], now, &logs[1]);
    compare_variables(changes, &logs[0], &logs[1]);
    st_log_free(&logs[0]);
    st_log_free(&logs[1]);
    return read;
}

bool st_changes_point_to_code(const st_changes *changes)
{
    return changes->knows_sources ? changes->in_sources || changes->in_command : changes->code.count > 0;
}

void st_changes_free(st_changes *changes)
{
    st_strings_free(&changes->code);
    st_strings_free(&changes->environment);
}
