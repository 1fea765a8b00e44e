#include "bisect/stacks.h"

#include "capture/protocol.h"

#include <fnmatch.h>
#include <stdlib.h>

/* These follow python/steptrace/_sites.py and capture/library/callers.c. */
static const char *const foreign_python =
    "@(<*|*/lib?(64)/python3.+([0-9])?(t)/*|*/steptrace/python/*|*/@(site|dist)-packages/*|*/torchinductor*)";
static const char *const python_plumbing = "*/@(torch|steptrace/python)/*";
static const char *const foreign_sources = "@(/usr/@(include|lib)|*/cuda*/include)/*";
static const char *const foreign_functions = "@(launch|backend)_*";
static const char *const foreign_objects =
    "*/lib@(steptrace*|c|pthread|stdc++|cu@(da|dart|blas*|dnn*)|nccl).so*";

enum {
    INDUCTOR_HASH_LENGTH = 52
};

typedef struct {
    st_stacks *stacks;
    const st_log *log;
    const char *directory; /* where the job was started */
    const st_entry *python, *fallback, *native;
    bool after_stub;
} search;

static bool matches(const char *pattern, const st_log *log, st_string text)
{
    return fnmatch(pattern, st_log_text(log, text), FNM_EXTMATCH) == 0;
}

/* Without `.`, `..` and doubled slashes. */
static char *normalise(const char *path)
{
    char *result = st_format("%s", path);
    char *root = result + (*path == '/');
    char *end = root;
    size_t depth = 0;
    for (size_t length; (length = strcspn(path += strspn(path, "/"), "/")); path += length) {
        bool goes_up = length == 2 && strncmp(path, "..", 2) == 0;
        if (goes_up && depth) {
            char *slash = memrchr(root, '/', (size_t)(end - root));
            end = slash ? slash : root;
            depth--;
        } else if (length > 1 || *path != '.') {
            if (end > root)
                *end++ = '/';
            end = mempcpy(end, path, length);
            depth += !goes_up;
        }
    }
    *end = '\0';
    return result;
}

static char *shorten(const search *self, st_string file)
{
    char *path = normalise(st_log_text(self->log, file));
    size_t length = strlen(self->directory);
    length -= length && self->directory[length - 1] == '/';
    if (*self->directory && strncmp(path, self->directory, length) == 0 && path[length] == '/')
        memmove(path, path + length + 1, strlen(path + length));
    return path;
}

/* Code without debug information has only its library for a place. */
static char *describe(const search *self, const st_entry *frame)
{
    const char *function = st_log_text(self->log, frame->name);
    const char *object = st_log_text(self->log, frame->module);
    if (!frame->file)
        return st_format("%s in %s", strrchr(object, '/') ? strrchr(object, '/') + 1 : object, function);
    char *file = shorten(self, frame->file);
    char *text = st_format("%s:%d in %s", file, frame->line, function);
    free(file);
    return text;
}

/* Inductor's cache may be anywhere, but it names each file after a hash. */
static bool is_generated(const st_log *log, st_string file)
{
    const char *name = strrchr(st_log_text(log, file), '/');
    return name && strspn(name + 1, "abcdefghijklmnopqrstuvwxyz234567") == INDUCTOR_HASH_LENGTH;
}

static void add_python(search *self, const st_entry *frame)
{
    ST_ADD(self->stacks->python, describe(self, frame));
    if (!self->python && frame->file && !matches(foreign_python, self->log, frame->file) &&
        !is_generated(self->log, frame->file))
        self->python = frame;
    if (!self->fallback && frame->file && !matches(python_plumbing, self->log, frame->file))
        self->fallback = frame;
    self->stacks->in_loader |= matches("*/torch/utils/data/dataloader.py", self->log, frame->file) &&
                               matches("*@(Iter.|.__iter__)*", self->log, frame->name);
}

/* nvcc turns <<<...>>> into a call of a function with the kernel's name and line, which calls a stub. */
static void add_native(search *self, const st_entry *frame)
{
    ST_ADD(self->stacks->native, describe(self, frame));
    bool is_stub = matches("*__device_stub_*", self->log, frame->name);
    bool skipped = is_stub || self->after_stub || !frame->file ||
                   matches(foreign_sources, self->log, frame->file) ||
                   matches(foreign_functions, self->log, frame->name) ||
                   matches(foreign_objects, self->log, frame->module);
    self->after_stub = is_stub;
    if (!self->native && !skipped)
        self->native = frame;
}

static void describe_trainer(st_stacks *stacks, const st_log *log)
{
    const st_entry *head = log->entries.items;
    search self = {.stacks = stacks, .log = log, .directory = st_log_text(log, head->file)};
    stacks->taken_at = head->time;
    ST_EACH_ENTRY (entry, log) {
        if (entry->kind == STEPTRACE_GAP)
            ST_ADD(stacks->notes, st_format("%s", st_log_text(log, entry->error)));
        if (entry->kind == STEPTRACE_FRAME && entry->stream == head->stream)
            (entry->module ? add_native : add_python)(&self, entry);
    }
    /* A job that lives in an installed package has no frame of the user's own. */
    const st_entry *own = self.python ? self.python : stacks->python.count ? self.fallback : self.native;
    if (own)
        stacks->source =
            (st_source){shorten(&self, own->file),
                        own->code ? st_format("%s", st_log_text(log, own->code)) : NULL, own->line};
}

/* The recorder removes stacks when their rank moves, but it may have died before the rank did. */
static bool has_moved_since(st_trace *trace, const st_rank *rank, int64_t time)
{
    st_log records = {0};
    bool moved = false;
    for (size_t i = rank->segments.count; i-- > 0 && records.entries.count == 0;) {
        st_log_free(&records);
        if (st_segment_read(&trace->store, rank, rank->segments.items[i], &records, &(st_error){0}))
            ST_EACH_ENTRY (entry, &records)
                moved |= st_entry_is_move(entry) && entry->time > time;
    }
    st_log_free(&records);
    return moved;
}

bool st_stacks_read(st_stacks *stacks, st_trace *trace, const st_rank *rank, st_error *error)
{
    *stacks = (st_stacks){0};
    st_log end = {0};
    st_log log = {0};
    bool read = st_rank_file_read(&trace->store, rank, ST_ENDED_FILE, &end, error) &&
                st_rank_file_read(&trace->store, rank, ST_STACKS_FILE, &log, error);
    if (read && end.entries.count)
        stacks->ended_at = end.entries.items[0].time;
    if (read && log.entries.count &&
        (stacks->ended_at || !has_moved_since(trace, rank, log.entries.items[0].time)))
        describe_trainer(stacks, &log);
    st_log_free(&end);
    st_log_free(&log);
    return read;
}

void st_stacks_free(st_stacks *stacks)
{
    st_source_free(&stacks->source);
    st_strings_free(&stacks->python);
    st_strings_free(&stacks->native);
    st_strings_free(&stacks->notes);
    *stacks = (st_stacks){0};
}
