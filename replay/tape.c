#include "replay/tape.h"

#include "base/text.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define ENV_STEP "STEPTRACE_TAPE"

typedef ST_ARRAY(const char *) words;

static void add_variable(words *variables, const char *name, const char *value)
{
    if (value) {
        ST_ADD(*variables, name);
        ST_ADD(*variables, value);
    }
}

bool st_tape_record(st_replay *replay, st_trace *trace, const st_request *request, const char *keep,
                    st_error *error)
{
    words variables = {0};
    const char *others = "";
    for (const char *const *pair = request->variables; pair && *pair; pair += 2) {
        others = strcmp(pair[0], ST_ENV_HOOK) == 0 ? pair[1] : others;
        add_variable(&variables, pair[0], pair[1]);
    }
    char *hooks = st_format("_tape,%s", others);
    char *step = st_format("%" PRId64, request->last);
    add_variable(&variables, ST_ENV_HOOK, hooks);
    add_variable(&variables, ENV_STEP, step);
    add_variable(&variables, "STEPTRACE_TAPE_KEEP", keep);
    ST_ADD(variables, NULL);
    st_request taping = *request;
    taping.variables = variables.items;
    taping.has_rank = true;
    bool ran = st_replay_run(replay, trace, &taping, error);
    free(variables.items);
    free(hooks);
    free(step);
    return ran &&
           (st_find_entry(&replay->log, request->last, ST_TAPE_ENTRY) ||
            st_fail(error,
                    "rank %" PRId64 " ran no operator of PyTorch in step %" PRId64
                    ". Next: steptrace replay %s --step %" PRId64 " --list --verbose",
                    request->rank, request->last, st_quote_path(trace->store.shown).text, request->last));
}

int32_t st_tape_event(const st_log *log, const st_entry *entry)
{
    static const char start[] = "{\"event\":";
    const char *detail = st_log_text(log, entry->detail);
    bool has_one = entry->kind == ST_TAPE_ENTRY && strncmp(detail, start, strlen(start)) == 0;
    return has_one ? (int32_t)strtol(detail + strlen(start), NULL, 10) : -1;
}

st_map st_index_work(const st_log *log, int64_t step)
{
    st_map index = {0};
    ST_EACH_ENTRY (entry, log)
        if (entry->step == step && st_entry_is_work(entry))
            st_need(st_map_set(&index, (uint32_t)entry->ordinal, st_log_index(log, entry)));
    return index;
}

static void copy_place(st_log *log, st_entry *entry, const st_log *from, const st_entry *event)
{
    entry->module = st_log_intern(log, st_log_text(from, event->module));
    entry->file = st_log_intern(log, st_log_text(from, event->file));
    entry->code = st_log_intern(log, st_log_text(from, event->code));
    entry->line = event->line;
    entry->phase = event->phase;
    entry->micro_batch = event->micro_batch;
}

/* The runner lives through one step, which it counts as 0. */
static void plan_tape(st_log *points, const st_log *tape, const st_map *events)
{
    ST_EACH_ENTRY (entry, tape) {
        if (entry->kind != ST_TAPE_ENTRY)
            continue;
        st_log_copy_entry(points, tape, entry);
        st_need(!points->exhausted);
        st_entry *copy = &points->entries.items[points->entries.count - 1];
        copy->step = 0;
        size_t event = st_map_get(events, (uint32_t)st_tape_event(tape, entry));
        if (event != ST_NONE)
            copy_place(points, copy, tape, &tape->entries.items[event]);
    }
}

/* The runner has the caller's environment: naming a variable without a value leaves it as it is. */
static void plan_launch(st_log *launch)
{
    st_log_add_entry(launch, (st_entry){.kind = STEPTRACE_LAUNCH});
    for (char **pair = environ; *pair; pair++) {
        char *name = st_format("%.*s", (int)strcspn(*pair, "="), *pair);
        st_log_add_text(launch, STEPTRACE_NOTE, name, "");
        free(name);
    }
}

/* An event of a run names its twin in `detail`, as in "212 ran". Those inside it follow it. */
static void rename_events(st_log *run, const st_log *tape, const st_map *events, int64_t step)
{
    st_map renamed = {0};
    for (st_entry *entry = run->entries.items; entry < run->entries.items + run->entries.count; entry++) {
        entry->step = step;
        char *rest;
        long ordinal = strtol(st_log_text(run, entry->detail), &rest, 10);
        bool has_run = strcmp(rest, " ran") == 0;
        size_t at =
            has_run || strcmp(rest, " applied") == 0 ? st_map_get(events, (uint32_t)ordinal) : ST_NONE;
        if (entry->kind != STEPTRACE_OPERATOR || at == ST_NONE)
            continue;
        const st_entry *twin = &tape->entries.items[at];
        st_need(st_map_set(&renamed, (uint32_t)entry->ordinal, (size_t)twin->ordinal));
        entry->reserved = has_run ? ST_TAPE_RAN : ST_TAPE_APPLIED;
        entry->ordinal = twin->ordinal;
        entry->kind = twin->kind;
        entry->name = st_log_intern(run, st_log_text(tape, twin->name));
        entry->detail = st_log_intern(run, st_log_text(tape, twin->detail));
        copy_place(run, entry, tape, twin);
    }
    size_t kept = 0;
    ST_EACH_ENTRY (entry, run) {
        size_t parent = st_entry_is_nested(entry) ? st_map_get(&renamed, (uint32_t)entry->parent) : ST_NONE;
        /* The runner's own launches and copies are no part of the step. */
        if (entry->kind > STEPTRACE_OPERATOR && !entry->reserved && parent == ST_NONE)
            continue;
        run->entries.items[kept] = *entry;
        run->entries.items[kept++].parent = parent == ST_NONE ? -1 : (int32_t)parent;
    }
    run->entries.count = kept;
    st_map_free(&renamed);
}

static bool check_start(const st_trial *result, bool ran, const char *python, st_error *error)
{
    const st_rank_trial *own = result->ranks.items;
    const st_entry *refusal = st_find_entry(&own->log, -1, STEPTRACE_FAILURE);
    if (!ran && own->log.entries.count == 0 && own->output.count)
        return st_fail(error,
                       "%s cannot run operators: %s. Next: name a Python that has PyTorch, as in steptrace "
                       "replay FILE -- /path/to/python",
                       python, own->output.items[own->output.count - 1]);
    return ran && (!refusal || st_fail(error,
                                       "the operators cannot be run: %s. Next: if the pack is at fault, "
                                       "make it again with steptrace pack",
                                       st_log_text(&own->log, refusal->error)));
}

static bool run_plan(st_trial *result, const st_plan *plan, const st_runner *runner, int64_t step,
                     st_error *error)
{
    st_path script;
    st_path python;
    st_installed_python(python);
    if (!st_installed_path(script, "python/run_tape.py", error))
        return false;
    words command = {0};
    for (char *const *word = runner->options.command; word && *word; word++)
        ST_ADD(command, *word);
    if (command.count == 0)
        ST_ADD(command, python);
    ST_ADD(command, script);
    ST_ADD(command, NULL);
    char *number = st_format("%" PRId64, step);
    words variables = {0};
    add_variable(&variables, ENV_STEP, number);
    add_variable(&variables, "STEPTRACE_DEVICE", runner->device);
    add_variable(&variables, "STEPTRACE_IMPORT", runner->imports);
    for (const char *const *pair = runner->variables; pair && *pair; pair += 2)
        add_variable(&variables, pair[0], pair[1]);
    ST_ADD(variables, NULL);
    st_request request = {.options = runner->options, .variables = variables.items};
    request.options.command = (char *const *)command.items;
    bool ran = st_trial_run(result, plan, &request, (st_trial_kind){.hashed = true}, error);
    ran = check_start(result, ran, command.items[0], error);
    free(command.items);
    free(variables.items);
    free(number);
    return ran;
}

bool st_tape_run(st_trial *result, const st_log *tape, const st_runner *runner, st_error *error)
{
    *result = (st_trial){0};
    const st_entry *first = st_find_entry(tape, -1, ST_TAPE_ENTRY);
    if (!first)
        return st_fail(error, "there are no operators to run. Next: steptrace pack --help");
    st_map events = st_index_work(tape, first->step);
    st_rank_plan rank = {0};
    plan_launch(&rank.launch);
    plan_tape(&rank.points, tape, &events);
    int64_t last = tape->entries.items[tape->entries.count - 1].time;
    st_plan plan = {.ranks = {&rank, 1, 1},
                    .seconds = last > first->time ? ((double)last - (double)first->time) / ST_SECOND : 0,
                    .patience = runner->patience,
                    .is_unfinished = true};
    bool ran = run_plan(result, &plan, runner, first->step, error);
    if (ran)
        rename_events(&result->ranks.items[0].log, tape, &events, first->step);
    st_map_free(&events);
    st_log_free(&rank.launch);
    st_log_free(&rank.points);
    return ran;
}

bool st_tape_was_moved(const st_log *run)
{
    return st_find_entry(run, -1, ST_TAPE_ENTRY) != NULL;
}
