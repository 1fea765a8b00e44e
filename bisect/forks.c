#include "bisect/forks.h"

#include "base/value.h"

#include <fnmatch.h>
#include <json.h>
#include <stdlib.h>

st_path_taken st_path_between(const st_log *log, const st_entry *from, const st_entry *to)
{
    st_path_taken path = {.log = log};
    ST_EACH_ENTRY (entry, log)
        if (entry->kind == STEPTRACE_TRAIL && (!from || entry > from) && (!to || entry < to))
            ST_ADD(path.lines, entry);
    return path;
}

static uint64_t key_at(const st_path_taken *path, size_t at)
{
    const st_entry *line = path->lines.items[at];
    const char *file = st_log_text(path->log, line->file);
    uint64_t place =
        (uint64_t)line->line << 32 | (uint64_t)st_line_depth(line) << 1 | (line->flags & STEPTRACE_FAILED);
    return st_hash_text(file, place);
}

/* A helper may return without a line of its own running in its caller, which then decides. */
static void find_branch(st_fork *fork, const st_path_taken *paths, size_t common)
{
    int32_t depths[2];
    for (int side = 0; side < 2; side++)
        depths[side] = st_line_depth(paths[side].lines.items[fork->first[side]]);
    int32_t deepest = depths[0] > depths[1] ? depths[0] : depths[1];
    for (int side = 0; side < 2; side++) {
        size_t at = common ? fork->first[side] : 0;
        while (at > 0 && st_line_depth(paths[side].lines.items[at - 1]) > deepest)
            at--;
        fork->branch[side] = at - 1;
    }
    if (fork->branch[0] == ST_NONE || fork->branch[1] == ST_NONE)
        fork->branch[0] = fork->branch[1] = ST_NONE;
}

/* The nearest line that both paths run, no deeper than the branch. */
static void find_reunion(st_fork *fork, const st_path_taken *paths)
{
    int32_t depth =
        fork->branch[0] == ST_NONE ? INT32_MAX : st_line_depth(paths[0].lines.items[fork->branch[0]]);
    st_map seen[2] = {0};
    for (int side = 0; side < 2; side++)
        fork->end[side] = paths[side].lines.count;
    for (size_t ahead = 0, ended = 0; ended < 2 && !fork->rejoins; ahead++) {
        ended = 0;
        for (int side = 0; side < 2 && !fork->rejoins; side++) {
            size_t at = fork->first[side] + ahead;
            ended += at >= paths[side].lines.count;
            if (at >= paths[side].lines.count || st_line_depth(paths[side].lines.items[at]) > depth)
                continue;
            uint64_t key = key_at(&paths[side], at);
            if ((fork->rejoins = st_map_get(&seen[!side], key) != ST_NONE)) {
                fork->end[side] = at;
                fork->end[!side] = st_map_get(&seen[!side], key);
            } else if (st_map_get(&seen[side], key) == ST_NONE) {
                st_need(st_map_set(&seen[side], key, at));
            }
        }
    }
    st_map_free(&seen[0]);
    st_map_free(&seen[1]);
}

st_forks st_find_forks(const st_path_taken *paths)
{
    st_forks forks = {0};
    size_t common = 0;
    for (size_t i = 0, j = 0; i < paths[0].lines.count && j < paths[1].lines.count; i++, j++, common++) {
        if (key_at(&paths[0], i) == key_at(&paths[1], j))
            continue;
        st_fork fork = {.first = {i, j}};
        find_branch(&fork, paths, common);
        find_reunion(&fork, paths);
        ST_ADD(forks, fork);
        i = fork.end[0];
        j = fork.end[1];
    }
    return forks;
}

/* One path skipped the last line in one turn of a loop, and met the other there in a later turn. */
static bool rejoins_too_late(const st_fork *fork, const st_path_taken *paths)
{
    const st_entry *branch = paths[0].lines.items[fork->branch[0]];
    if (fnmatch("?(el)if[ (]*", st_log_text(paths[0].log, branch->code), FNM_EXTMATCH) != 0)
        return false;
    for (size_t at = fork->end[0] + 1; at < paths[0].lines.count; at++)
        if (st_line_depth(paths[0].lines.items[at]) < st_line_depth(branch) ||
            key_at(&paths[0], at) == key_at(&paths[0], fork->branch[0]))
            return false;
    for (int side = 0; side < 2; side++)
        for (size_t at = fork->first[side]; at < fork->end[side]; at++)
            if (key_at(&paths[side], at) == key_at(&paths[0], fork->branch[0]))
                return true;
    return false;
}

const st_fork *st_last_fork(const st_forks *forks, const st_path_taken *paths)
{
    const st_fork *last = forks->count ? &forks->items[forks->count - 1] : NULL;
    return last && last->branch[0] != ST_NONE && (!last->rejoins || rejoins_too_late(last, paths)) ? last
                                                                                                   : NULL;
}

static void append(char **text, char *more)
{
    st_join(text, **text ? ", " : "", more);
    free(more);
}

static void add_variables(char **text, const st_log *log, const st_entry *branch)
{
    json_object *values = json_tokener_parse(st_log_text(log, branch->detail));
    if (json_object_is_type(values, json_type_object)) {
        json_object_object_foreach(values, name, value)
        {
            append(text, st_format("%s is %s", name, json_object_get_string(value)));
        }
    }
    json_object_put(values);
}

static void add_tensor(char **text, const st_log *log, const st_entry *branch, const st_entry *next)
{
    const st_value *read = NULL;
    for (const st_entry *entry = branch; entry < next; entry++)
        if (st_entry_is_work(entry) && entry->flags & STEPTRACE_HOST_READ && entry->value_count)
            read = &log->values.items[entry->first_value];
    if (!read || !(read->flags & STEPTRACE_SAMPLED))
        return;
    st_flow flow;
    st_flow_init(&flow, log);
    const st_value *write = st_flow_next_write(&flow, read, NULL);
    char *origin = write ? st_describe_event(log, st_flow_owner(&flow, write)) : NULL;
    bool is_flag = strcmp(st_log_text(log, read->dtype), "bool") == 0;
    char *value = is_flag ? st_format(read->sample != 0 ? "True" : "False") : st_format("%g", read->sample);
    append(text, st_format("it tests a tensor that holds %s%s%s", value, origin ? ", from " : "",
                           origin ? origin : ""));
    free(value);
    free(origin);
    st_flow_free(&flow);
}

static char *describe_side(const st_fork *fork, const st_path_taken *path, int side, const char *name)
{
    const st_entry *branch = path->lines.items[fork->branch[side]];
    const st_entry *next = path->lines.items[fork->first[side]];
    char *text = st_format("%s", "");
    add_variables(&text, path->log, branch);
    add_tensor(&text, path->log, branch, next);
    append(&text, next->flags & STEPTRACE_FAILED
                      ? st_format("it raises %.300s", st_log_text(path->log, next->error))
                      : st_format("%sline %d runs next   %s", *text ? "and " : "", next->line,
                                  st_log_text(path->log, next->code)));
    char *line = st_format("%s: %s", name, text);
    free(text);
    return line;
}

void st_describe_fork(st_finding *finding, const st_fork *fork, const st_path_taken *paths,
                      const char *const *names)
{
    const st_log *log = paths[0].log;
    const st_entry *branch = paths[0].lines.items[fork->branch[0]];
    const st_entry *own = branch; /* the user's line, which has no name */
    int32_t depth = st_line_depth(branch);
    for (const st_entry *line = branch; own->name && line-- > log->entries.items;) {
        if (line->kind != STEPTRACE_TRAIL || st_line_depth(line) >= depth)
            continue;
        depth = st_line_depth(line);
        own = line->name ? own : line;
    }
    st_source_free(&finding->source);
    finding->source = st_source_of(log, own);
    if (own != branch)
        ST_ADD(finding->details,
               st_format("the branch is inside it, in %s at %s:%d   %s", st_log_text(log, branch->name),
                         st_log_text(log, branch->file), branch->line, st_log_text(log, branch->code)));
    for (int side = 0; side < 2; side++)
        ST_ADD(finding->details, describe_side(fork, &paths[side], side, names[side]));
}
