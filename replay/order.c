#include "replay/order.h"

#include "base/secrets.h"
#include "base/text.h"
#include "base/value.h"
#include "capture/protocol.h"
#include "replay/debugger.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static void add_variable(st_log *order, const char *name, int64_t number)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, number);
    st_log_add_text(order, STEPTRACE_ENVIRONMENT, name, text);
}

static void add_variables(st_log *order, const st_plan *plan, const st_request *request, st_trial_kind kind)
{
    add_variable(order, ST_ENV_LAST_STEP, request->last);
    add_variable(order, ST_ENV_JUMP, kind.jump);
    add_variable(order, ST_ENV_HOST_EVENTS, request->host_events);
    add_variable(order, ST_ENV_ROUNDING, request->options.rounding);
    add_variable(order, ST_ENV_TRAIL, request->trail);
    add_variable(order, ST_ENV_DETERMINISTIC, kind.deterministic);
    char steps[64];
    snprintf(steps, sizeof steps, "%" PRId64 "-%" PRId64, request->first, request->last);
    if (kind.hashed)
        st_log_add_text(order, STEPTRACE_ENVIRONMENT, ST_ENV_EVENTS, steps);
    add_variable(order, ST_ENV_ON_STREAM, request->options.on_stream);
    /* The driver would wait for NCCL's kernels too, which may need a later call. The probe waits instead. */
    add_variable(order, "CUDA_LAUNCH_BLOCKING", !request->options.on_stream && plan->ranks.count == 1);
    if (request->fill != ST_FILL_AS_USUAL)
        add_variable(order, ST_ENV_FILL, request->fill == ST_FILL_ONES ? UINT8_MAX : 0);
    add_variable(order, ST_ENV_WATCH_CLOSELY, request->closely);
    add_variable(order, ST_ENV_WATCH_UNDO, request->undo);
}

static void add_words(st_log *order, const char *const *words)
{
    for (; *words; words++)
        st_log_add_text(order, STEPTRACE_ARGUMENT, "", *words);
}

static void add_command(st_log *order, const st_log *launch, const st_replay_options *options, int64_t rank)
{
    st_strings recorded = st_recorded_command(launch);
    const char *const *command = (const char *const *)(options->command ? options->command : recorded.items);
    char *tool = st_tool_words(options, rank);
    if (tool) {
        char *quoted = st_quote(command);
        char *line = st_format("exec %s %s", tool, quoted);
        add_words(order, (const char *[]){"/bin/sh", "-c", line, NULL});
        free(line);
        free(quoted);
        free(tool);
    } else {
        add_words(order, command);
    }
    st_strings_free(&recorded);
}

st_order st_order_make(const st_plan *plan, size_t index, const st_request *request, st_trial_kind kind)
{
    const st_rank_plan *rank = &plan->ranks.items[index];
    const st_replay_options *options = &request->options;
    st_order order = {.points = &rank->points,
                      .watches = rank->number == request->rank ? request->watches : NULL};
    st_log *log = &order.log;
    st_log_copy_entry(log, &rank->launch, st_find_entry(&rank->launch, 0, STEPTRACE_LAUNCH));
    /* A command that the user gives runs where the user is. */
    st_path here;
    const char *directory = !options->command           ? st_recorded_directory(&rank->launch)
                            : getcwd(here, sizeof here) ? here
                                                        : ".";
    st_log_add_entry(log, (st_entry){.kind = STEPTRACE_SETTINGS, .file = st_log_intern(log, directory)});
    st_log_add_number(log, STEPTRACE_SETTING, "rank", rank->number);
    st_log_add_number(log, STEPTRACE_SETTING, "verbose", options->verbose);
    st_log_add_number(log, STEPTRACE_SETTING, "allows_network", options->allow_network);
    st_log_add_number(log, STEPTRACE_SETTING, "has_watches", order.watches != NULL);
    st_log_add_number(log, STEPTRACE_SETTING, "has_pulse", plan->is_unfinished || request->may_fail);
    st_log_add_number(log, STEPTRACE_SETTING, "start_up", (int64_t)(plan->start_up * ST_SECOND));
    add_command(log, &rank->launch, options, rank->number);
    st_debugger_instruct(log, options, rank->number);
    add_variables(log, plan, request, kind);
    int64_t started = st_trace_figure(&rank->launch, "started", 0);
    if (started > 0 && !kind.sees_later)
        add_variable(log, ST_ENV_HIDE_AFTER, started);
    for (const char *const *pair = request->variables; pair && *pair && rank->number == request->rank;
         pair += 2)
        st_log_add_text(log, STEPTRACE_ENVIRONMENT, pair[0], pair[1]);
    st_need(!log->exhausted);
    return order;
}

static const st_entry *instructions(const st_log *order)
{
    static const st_entry none;
    const st_entry *entry = st_find_entry(order, 0, STEPTRACE_SETTINGS);
    return entry ? entry : &none;
}

int64_t st_order_figure(const st_log *order, const char *name)
{
    return st_value_integer(order, instructions(order), STEPTRACE_SETTING, name, 0);
}

void st_order_set_variables(const st_log *order)
{
    ST_EACH_VALUE (value, order, instructions(order)) {
        char *text = value->role == STEPTRACE_ENVIRONMENT ? st_value_bytes(order, value) : NULL;
        if (text)
            setenv(st_log_text(order, value->name), text, 1);
        free(text);
    }
}

void st_order_execute(const st_log *order)
{
    st_strings command = {0};
    ST_EACH_VALUE (value, order, instructions(order))
        if (value->role == STEPTRACE_ARGUMENT)
            ST_ADD(command, st_revealed(st_value_bytes(order, value)));
    ST_ADD(command, NULL);
    const char *directory = st_log_text(order, instructions(order)->file);
    if (chdir(directory) != 0) {
        dprintf(STDERR_FILENO, "cannot enter %s: %s\n", directory, strerror(errno));
    } else if (command.items[0]) {
        execvp(command.items[0], command.items);
        dprintf(STDERR_FILENO, "cannot run %s: %s\n", command.items[0], strerror(errno));
    }
    st_strings_free(&command);
}
