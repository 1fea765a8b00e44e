#include "nightly/distil.h"

#include "base/environment.h"
#include "base/value.h"
#include "nightly/portable.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    VALUES_PER_SEGMENT = 65536
};

typedef struct {
    const char *root;
    st_path directory; /* the rank's */
    st_log log;
} still;

static st_string intern_path(still *self, const char *directory, const char *path)
{
    char *portable = st_portable_path(self->root, directory, path);
    st_string string = st_log_intern(&self->log, portable);
    free(portable);
    return string;
}

static bool is_kept(const st_log *from, const st_entry *entry, const st_value *value, bool has_events)
{
    const char *name = st_log_text(from, value->name);
    if (entry->kind == STEPTRACE_LAUNCH)
        return value->role == STEPTRACE_ENVIRONMENT
                   ? st_variable_steers_arithmetic(name)
                   : value->role == STEPTRACE_SETTING &&
                         fnmatch("@(started|world_size)", name, FNM_EXTMATCH) == 0;
    /* The loop's variables are never compared. They only lend their names to what events read. */
    if (value->role == STEPTRACE_VARIABLE)
        return has_events && !st_value_is_text(from, value);
    return value->role != STEPTRACE_LENGTHS;
}

static bool keeps_bytes(const st_log *from, const st_value *value)
{
    uint16_t role = value->role;
    return st_value_is_text(from, value) && (role == STEPTRACE_HYPERPARAMETER || role == STEPTRACE_MODE ||
                                             role == STEPTRACE_COUNTER || role >= STEPTRACE_ARGUMENT);
}

static void add_value(still *self, const st_log *from, const st_value *value)
{
    st_log *log = &self->log;
    const char *name = st_log_text(from, value->name);
    char *bytes = keeps_bytes(from, value) ? st_value_bytes(from, value) : NULL;
    st_value copy = *value;
    copy.name =
        value->role == STEPTRACE_SOURCE ? intern_path(self, self->directory, name) : st_log_intern(log, name);
    copy.dtype = st_log_intern(log, st_log_text(from, value->dtype));
    copy.flags &= bytes ? UINT16_MAX : (uint16_t)~STEPTRACE_STORE;
    st_log_add_value(log, copy, st_value_tensor(from, value).layout);
    if (bytes)
        st_log_add_bytes(log, value->summary.digest, bytes, st_log_blob(from, value->summary.digest)->size);
    free(bytes);
}

/* Messages of errors that the job caught are left out, as they may quote anything. */
static void add_entry(still *self, const st_log *from, const st_entry *entry, bool has_events)
{
    st_log *log = &self->log;
    st_entry copy = *entry;
    st_string *strings[] = {&copy.name, &copy.module, &copy.code, &copy.detail};
    for (size_t i = 0; i < ST_COUNT(strings); i++)
        *strings[i] = st_log_intern(log, st_log_text(from, *strings[i]));
    copy.error = 0;
    if (entry->kind == STEPTRACE_LAUNCH)
        st_path_set(self->directory, "%s", st_log_text(from, entry->file));
    copy.file = intern_path(self, entry->kind == STEPTRACE_LAUNCH ? self->root : self->directory,
                            st_log_text(from, entry->file));
    st_log_add_entry(log, copy);
    ST_EACH_VALUE (value, from, entry)
        if (is_kept(from, entry, value, has_events))
            add_value(self, from, value);
}

static void add_step(still *self, const st_log *step)
{
    bool has_events = false;
    ST_EACH_ENTRY (entry, step)
        has_events |= st_entry_is_event(entry);
    ST_EACH_ENTRY (entry, step)
        if (entry->kind >= STEPTRACE_ORIGIN || entry->kind == STEPTRACE_LAUNCH ||
            entry->kind == STEPTRACE_SETTINGS)
            add_entry(self, step, entry, has_events);
}

static bool write_segment(still *self, const st_store *store, const st_rank *rank, int64_t sequence,
                          st_error *error)
{
    st_path name;
    st_segment_name(
        name, rank,
        (st_segment){.sequence = sequence,
                     .first_step = self->log.entries.count ? self->log.entries.items[0].step : 0});
    st_path path;
    if (st_path_set(path, "%s/%s", store->root, name))
        st_make_parents(path);
    bool written = st_file_write(store, name, &self->log, self->log.bytes.items, true, error);
    st_log_free(&self->log);
    return written;
}

static bool write_rank(st_run *run, const st_rank *from, int64_t steps, const st_store *store,
                       st_error *error)
{
    if (st_rank_first_lacking(from, 0, steps - 1, ST_KEPT_DIGESTS) >= 0)
        return st_fail(
            error, "the run's records did not fit the disk budget. Next: free some space, or give --steps");
    still self = {.root = run->checkout.root};
    st_rank rank = {.number = from->number};
    st_entry last = {.kind = STEPTRACE_EXIT, .ordinal = -1, .parent = -1};
    int64_t sequence = 0;
    bool written = true;
    st_cursor cursor;
    st_cursor_open(&cursor, &run->trace, from, 0);
    while (written && st_cursor_next(&cursor, error) && cursor.step < steps) {
        add_step(&self, &cursor.log);
        last.step = cursor.step + 1;
        last.time = cursor.log.entries.items[cursor.log.entries.count - 1].time;
        if (cursor.step == 0 || self.log.values.count > VALUES_PER_SEGMENT)
            written = write_segment(&self, store, &rank, sequence++, error);
    }
    st_log_add_entry(&self.log, last);
    written = written && !cursor.failed && write_segment(&self, store, &rank, sequence, error);
    st_cursor_close(&cursor);
    st_log_free(&self.log);
    return written;
}

static st_log describe_run(const st_run *run, int64_t step_limit, bool is_whole)
{
    const st_log *from = &run->trace.run;
    st_strings command = st_recorded_command(from);
    st_strings words = st_portable_command(run->checkout.root, run->checkout.directory, command.items);
    still self = {0};
    st_log_add_entry(&self.log, (st_entry){.kind = STEPTRACE_LAUNCH, .time = from->entries.items[0].time});
    for (char **word = words.items; *word; word++)
        st_log_add_text(&self.log, STEPTRACE_ARGUMENT, "", *word);
    ST_EACH_VALUE (value, from, from->entries.items)
        if (value->role == STEPTRACE_SETTING)
            add_value(&self, from, value);
    st_log_add_number(&self.log, STEPTRACE_SETTING, "baseline", 1);
    st_log_add_number(&self.log, STEPTRACE_SETTING, "step_limit", step_limit);
    st_log_add_number(&self.log, STEPTRACE_SETTING, "whole", is_whole);
    st_strings_free(&command);
    st_strings_free(&words);
    return self.log;
}

bool st_distil(st_run *run, int64_t step_limit, const char *path, st_error *error)
{
    bool is_whole = !step_limit || run->outcome.steps < step_limit;
    st_log entry = describe_run(run, step_limit, is_whole);
    st_store store;
    int lock = -1;
    bool written = st_trace_create(&store, path, &entry, &lock, error);
    for (size_t i = 0; written && i < run->trace.ranks.count; i++)
        written = write_rank(run, &run->trace.ranks.items[i], is_whole ? run->outcome.steps : step_limit,
                             &store, error);
    written = written && st_trace_end(&store, 0, 0, error);
    if (lock >= 0)
        close(lock);
    st_log_free(&entry);
    return written;
}
