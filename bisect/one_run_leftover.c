/* Finds the step that took another path than its neighbours, and left behind what the job then raised about.
 */
#include "base/value.h"
#include "bisect/forks.h"
#include "bisect/one_run.h"
#include "capture/protocol.h"
#include "store/cursor.h"

#include <ctype.h>
#include <inttypes.h>
#include <json.h>
#include <stdlib.h>

enum {
    STEADY_STEPS = 2, /* before a change is news */
    GUARD_LINES = 6   /* before a raise, in its own function */
};

/* One that a module or an engine holds. */
typedef struct {
    char *name;
    int64_t usual, length;     /* the latter as the step `since` left it */
    int64_t first_seen, since; /* the latter is the step from which it has had another length, or -1 */
} container;

typedef struct {
    ST_ARRAY(container) all;
    st_map index;
    st_digest last;
} containers;

static void note_length(containers *known, const char *name, int64_t length, int64_t step)
{
    uint64_t key = st_hash_text(name, 0);
    if (st_map_get(&known->index, key) == ST_NONE) {
        st_need(st_map_set(&known->index, key, known->all.count));
        ST_ADD(known->all, ((container){st_format("%s", name), length, length, step, -1}));
    }
    ST_GIVEN(known->all.items);
    container *each = &known->all.items[st_map_get(&known->index, key)];
    if (length == each->usual) {
        each->since = -1;
    } else if (each->since < 0 && step - each->first_seen < STEADY_STEPS) { /* it has not settled yet */
        each->usual = length;
        each->first_seen = step;
    } else if (each->since < 0) {
        each->since = step;
        each->length = length;
    }
}

static void note_lengths(containers *known, const st_log *log, const st_entry *update)
{
    const st_value *value = st_value_find(log, update, STEPTRACE_LENGTHS, "lengths");
    if (!value || st_digest_equal(value->summary.digest, known->last))
        return;
    known->last = value->summary.digest;
    char *text = st_value_bytes(log, value);
    json_object *lengths = text ? json_tokener_parse(text) : NULL;
    if (json_object_is_type(lengths, json_type_object)) {
        json_object_object_foreach(lengths, name, length)
        {
            note_length(known, name, json_object_get_int64(length), update->step);
        }
    }
    json_object_put(lengths);
    free(text);
}

static bool read_containers(containers *known, st_search *self, st_error *error)
{
    st_cursor cursor;
    st_cursor_open_readable(&cursor, self->trace, self->rank);
    while (st_cursor_next(&cursor, error))
        note_lengths(known, &cursor.log, st_find_entry(&cursor.log, -1, STEPTRACE_UPDATE));
    st_cursor_close(&cursor);
    return !cursor.failed;
}

/* As the source spells the attribute, which is without the class's name if it is private. */
static bool mentions(const st_log *log, const st_entry *line, const container *each)
{
    const char *attribute = strrchr(each->name, '.') ? strrchr(each->name, '.') + 1 : each->name;
    attribute = *attribute == '_' && strstr(attribute, "__") ? strstr(attribute, "__") : attribute;
    attribute += strspn(attribute, "_");
    const char *code = st_log_text(log, line->code);
    for (const char *at = code; *attribute && (at = strstr(at, attribute)); at++) {
        unsigned char after = (unsigned char)at[strlen(attribute)];
        const char *start = at;
        while (start > code && start[-1] == '_')
            start--;
        if (start > code && start[-1] == '.' && !isalnum(after) && after != '_')
            return true;
    }
    return false;
}

/* The container that the raising function looked at last, among those that were left changed. */
static const container *find_suspect(const containers *known, const st_log *log)
{
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    const st_entry *raised = NULL;
    ST_EACH_ENTRY (line, log)
        if (!raised && failure && line->kind == STEPTRACE_TRAIL && line->flags & STEPTRACE_FAILED &&
            line->error == failure->error)
            raised = line;
    size_t looked_at = 0;
    int32_t last = 0;
    for (const st_entry *line = raised; line && line >= log->entries.items && looked_at < GUARD_LINES;
         line--) {
        if (line->kind != STEPTRACE_TRAIL || st_line_depth(line) > st_line_depth(raised) ||
            line->line == last)
            continue;
        if (st_line_depth(line) < st_line_depth(raised))
            break;
        last = line->line;
        looked_at++;
        for (const container *each = known->all.items; each < known->all.items + known->all.count; each++)
            if (each->since >= 0 && mentions(log, line, each))
                return each;
    }
    return NULL;
}

/* As the line at this position found it. -1 if that is not known. */
static int64_t length_at(const st_path_taken *path, size_t at)
{
    const st_value *value = at < path->lines.count
                                ? st_value_find(path->log, path->lines.items[at], STEPTRACE_LENGTHS, "length")
                                : NULL;
    char *text = value ? st_value_bytes(path->log, value) : NULL;
    int64_t length = text ? strtoll(text, NULL, 10) : -1;
    free(text);
    return length;
}

/* Such as an evaluation pass, which takes out all that it puts in. */
static bool changes_both_alike(const st_fork *fork, const st_path_taken *paths)
{
    int64_t changes[2];
    for (int side = 0; side < 2; side++) {
        int64_t before = length_at(&paths[side], fork->branch[side]);
        int64_t after = length_at(&paths[side], fork->end[side]);
        if (before < 0 || after < 0)
            return false;
        changes[side] = after - before;
    }
    return changes[0] == changes[1];
}

/* The first on which one path alone touches the container, to some effect. The user's own branches come
 * first. */
static const st_fork *find_fork(const st_forks *forks, const st_path_taken *paths, const container *suspect)
{
    const st_fork *found = NULL;
    for (const st_fork *fork = forks->items; fork < forks->items + forks->count; fork++) {
        bool touches = false;
        for (int side = 0; side < 2; side++)
            for (size_t at = fork->first[side]; at < fork->end[side]; at++)
                touches |= mentions(paths[side].log, paths[side].lines.items[at], suspect);
        if (!touches || fork->branch[0] == ST_NONE || changes_both_alike(fork, paths))
            continue;
        if (!paths[0].lines.items[fork->branch[0]]->name)
            return fork;
        found = found ? found : fork;
    }
    return found;
}

static bool explain(st_search *self, const container *suspect, st_error *error)
{
    self->window.request.variables = (const char *[]){ST_ENV_TRAIL_CONTAINER, suspect->name, NULL};
    bool ran = st_search_show(self, suspect->since, 2, error);
    self->window.request.variables = NULL;
    if (!ran)
        return false;
    st_finding finding = st_finding_in_step("control_flow", suspect->since,
                                            st_format("this step left %s with a length of %" PRId64
                                                      ", after %" PRId64 " in the steps before, and the "
                                                      "exception is about that",
                                                      suspect->name, suspect->length, suspect->usual));
    const st_log *log = &self->window.replay.log;
    const st_entry *between = st_find_entry(log, suspect->since - 1, STEPTRACE_UPDATE);
    st_path_taken paths[] = {
        st_path_between(log, between, NULL),
        st_path_between(log, st_find_entry(log, suspect->since - 2, STEPTRACE_UPDATE), between)};
    st_forks forks = st_find_forks(paths);
    const st_fork *fork =
        self->window.replay.fidelity == ST_DIVERGED ? NULL : find_fork(&forks, paths, suspect);
    if (fork)
        st_describe_fork(&finding, fork, paths, (const char *[]){"in this step", "in the step before"});
    size_t position = 0; /* after a bad number, which may be why the path was taken */
    while (position < self->verdict->findings.count &&
           strcmp(self->verdict->findings.items[position].kind, "exception") != 0)
        position++;
    st_verdict_insert(self->verdict, position, finding);
    free(forks.items);
    free(paths[0].lines.items);
    free(paths[1].lines.items);
    return true;
}

bool st_diagnose_leftover(st_search *self, bool *found, st_error *error)
{
    containers known = {0};
    bool ran = read_containers(&known, self, error);
    bool has_any = false;
    for (size_t i = 0; i < known.all.count; i++)
        has_any |= known.all.items[i].since >= 0;
    const container *suspect = NULL;
    if (ran && has_any) {
        self->window.request.trail = true;
        st_window_expire(&self->window);
        ran = st_search_show(self, self->verdict->symptom.step, 1, error);
        suspect = ran ? find_suspect(&known, &self->window.replay.log) : NULL;
    }
    *found = suspect != NULL;
    ran = ran && (!suspect || explain(self, suspect, error));
    self->window.request.trail = false;
    for (size_t i = 0; i < known.all.count; i++)
        free(known.all.items[i].name);
    free(known.all.items);
    st_map_free(&known.index);
    return ran;
}
