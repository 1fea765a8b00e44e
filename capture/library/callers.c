#include "capture/library/callers.h"

#include "base/files.h"
#include "capture/library/entry.h"
#include "capture/library/probe.h"

#include <backtrace.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *file, *code;
} place;

typedef struct {
    struct steptrace_site *site;
    bool after_stub;
} search;

static st_session *const session = &st_the_session;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ST_ARRAY(place) places;
static st_map place_index;
static void (*_Atomic locator)(struct steptrace_site *);

static const char *shorten(const char *path)
{
    size_t length = session->directory ? strlen(session->directory) : 0;
    return length && strncmp(path, session->directory, length) == 0 && path[length] == '/' ? path + length + 1
                                                                                           : path;
}

void st_place_at(struct steptrace_site *site, const char *file, int line)
{
    if (!file)
        return;
    uint64_t key = st_hash_text(file, (uint64_t)line);
    pthread_mutex_lock(&lock);
    size_t at = st_map_get(&place_index, key);
    if (at == ST_NONE && ST_RESERVE(places, 1) && st_map_set(&place_index, key, places.count)) {
        at = places.count++;
        places.items[at] = (place){strdup(shorten(file)), st_source_line(file, line)};
    }
    if (at != ST_NONE) {
        site->file = places.items[at].file;
        site->code = places.items[at].code;
        site->line = line;
    }
    pthread_mutex_unlock(&lock);
}

static bool matches(const char *pattern, const char *text)
{
    return text && fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* nvcc turns <<<...>>> into a call of a function with the kernel's name and line, which calls a stub. */
static int consider(void *data, uintptr_t address, const char *file, int line, const char *function)
{
    search *self = data;
    Dl_info object = {0};
    dladdr((void *)address, &object);
    bool is_stub = matches("*__device_stub_*", function);
    bool skipped =
        is_stub || self->after_stub || !file || matches("@(/usr/@(include|lib)|*/cuda*/include)/*", file) ||
        matches("?(_Z?(L)+([0-9]))@(launch|backend)_*", function) ||
        matches("*/lib@(steptrace*|c|pthread|stdc++|cu@(da|dart|blas*|dnn*)|nccl).so*", object.dli_fname);
    self->after_stub = is_stub;
    if (!skipped)
        st_place_at(self->site, file, line);
    return !skipped;
}

static void ignore_error(void *data, const char *message, int number)
{
    (void)data, (void)message, (void)number;
}

/* From the native stack's debug information. Leaves the site alone if there is none. */
static void place_at_caller(struct steptrace_site *site)
{
    static struct backtrace_state *_Atomic state;
    if (!state)
        state = backtrace_create_state(NULL, 1, ignore_error, NULL);
    if (state)
        backtrace_full(state, 0, consider, ignore_error, &(search){site, false});
}

void steptrace_use_locator(void (*locate)(struct steptrace_site *site))
{
    locator = locate;
}

void st_locate(struct steptrace_site *site)
{
    void (*locate)(struct steptrace_site *) = locator;
    site->phase = session->phase;
    site->micro_batch = session->micro_batch;
    if (locate)
        locate(site);
    else if (session->is_native)
        place_at_caller(site);
}

struct steptrace_entry *steptrace_private_begin(uint32_t kind, const char *name, void *stream)
{
    struct steptrace_site site = {.size = sizeof site, .kind = kind, .name = name, .stream = stream};
    struct steptrace_entry *outer = st_entry_innermost();
    if (outer) {
        const st_entry *row = st_entry_row(outer);
        site.phase = row->phase;
        site.micro_batch = row->micro_batch;
        site.line = row->line;
        site.file = st_log_text(&outer->log, row->file);
        site.code = st_log_text(&outer->log, row->code);
        site.module = st_log_text(&outer->log, row->module);
    } else {
        st_locate(&site);
    }
    struct steptrace_entry *entry = steptrace_begin(&site);
    if (entry)
        st_entry_row(entry)->stream = st_session_stream_number(stream);
    return entry;
}

void steptrace_private_describe(struct steptrace_entry *entry, const char *detail)
{
    st_string text = entry ? st_log_intern(&entry->log, detail) : 0;
    if (entry)
        st_entry_row(entry)->detail = text;
}

bool steptrace_private_is_nested(const struct steptrace_entry *entry)
{
    return entry && entry->outer;
}
