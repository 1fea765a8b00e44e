#include "capture/library/watch.h"

#include "base/files.h"
#include "base/frame.h"
#include "base/steps.h"
#include "capture/library/pulse.h"
#include "capture/library/remote.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_CHANGES = 64 /* of one watch */
};

typedef struct {
    const st_entry *from, *until;
    const st_value *value;
    st_tensor tensor; /* its data is NULL unless the watch is active */
    st_summary known;
    char *bytes; /* to put back, if changes are undone */
    int changes;
} watch;

static st_log requests;
static ST_ARRAY(watch) watches;
static bool closely, undoes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before the session's */

bool st_watch_load(st_error *error)
{
    const char *path = getenv(ST_ENV_WATCHES);
    if (!path)
        return true;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool read = file >= 0 ? st_frames_read(file, 0, &requests, error)
                          : st_fail(error, "cannot open the watches (%s)", strerror(errno));
    if (file >= 0)
        close(file);
    closely = st_environment_count(ST_ENV_WATCH_CLOSELY, 0);
    undoes = st_environment_count(ST_ENV_WATCH_UNDO, 0);
    for (size_t i = 0; read && i + 1 < requests.entries.count; i += 2) {
        const st_entry *from = &requests.entries.items[i];
        const st_value *value = &requests.values.items[from[1].first_value];
        read = ST_PUSH(watches, ((watch){.from = from, .until = from + 1, .value = value})) ||
               st_fail(error, "out of memory");
    }
    return read;
}

bool st_watch_is_close(void)
{
    return closely;
}

static bool is_same_entry(const st_entry *a, const st_entry *b)
{
    return a->step == b->step && a->kind == b->kind && a->ordinal == b->ordinal;
}

static bool measure(const watch *each, st_summary *summary)
{
    return st_summarise_anywhere(&each->tensor, st_value_number(&requests, each->value), each->value->flags,
                                 summary);
}

static bool memorise(watch *each)
{
    free(each->bytes);
    each->bytes = undoes ? st_gather_anywhere(&each->tensor, each->value->flags) : NULL;
    return measure(each, &each->known);
}

static void add_change(st_log *unseen, const watch *each, const struct steptrace_site *site, st_summary now)
{
    st_entry row = {.step = steptrace_step(),
                    .time = st_wall_time(),
                    .kind = STEPTRACE_UNSEEN,
                    .phase = site->phase,
                    .micro_batch = site->micro_batch,
                    .ordinal = -1,
                    .parent = -1,
                    .line = site->line,
                    .reserved = (uint32_t)(each - watches.items)};
    row.name = st_log_intern(unseen, site->name);
    row.module = st_log_intern(unseen, site->module);
    row.file = st_log_intern(unseen, site->file);
    row.code = st_log_intern(unseen, site->code);
    st_log_add_entry(unseen, row);
    st_value value = *each->value;
    value.name = st_log_intern(unseen, st_log_text(&requests, value.name));
    value.dtype = st_log_intern(unseen, st_log_text(&requests, value.dtype));
    value.flags &= STEPTRACE_ON_DEVICE;
    value.item = -1;
    value.role = STEPTRACE_READ;
    value.summary = each->known;
    st_log_add_value(unseen, value, each->tensor.layout);
    value.role = STEPTRACE_WRITE;
    value.summary = now;
    st_log_add_value(unseen, value, each->tensor.layout);
}

static void check(watch *each, const struct steptrace_site *site, st_log *unseen)
{
    st_summary now;
    if (each->tensor.data && measure(each, &now) && !st_digest_equal(now.digest, each->known.digest)) {
        add_change(unseen, each, site, now);
        if (!each->bytes || !st_scatter_anywhere(&each->tensor, each->value->flags, each->bytes))
            each->known = now;
        each->tensor.data = ++each->changes < MOST_CHANGES ? each->tensor.data : NULL;
    }
}

static struct steptrace_site site_of(struct steptrace_entry *entry)
{
    const st_log *log = &entry->log;
    const st_entry *row = st_entry_row(entry);
    return (struct steptrace_site){.phase = row->phase,
                                   .micro_batch = row->micro_batch,
                                   .line = row->line,
                                   .module = st_log_text(log, row->module),
                                   .file = st_log_text(log, row->file),
                                   .code = st_log_text(log, row->code)};
}

void st_watch_log(st_log *unseen)
{
    if (unseen->entries.count) {
        ST_LOCKED;
        st_session_append(unseen);
    }
    st_log_free(unseen);
}

/* Nothing may wait for the device inside NCCL, or during a capture. */
static bool is_passed_over(struct steptrace_entry *entry)
{
    return watches.count == 0 || (entry->outer && st_entry_row(entry->outer)->kind == STEPTRACE_LIBRARY) ||
           st_device_is_capturing(entry->stream);
}

/* Between events, it was the line that was running. Native code has no lines, so there it is the next mark.
 */
void st_watch_before(struct steptrace_entry *entry)
{
    if (is_passed_over(entry))
        return;
    const st_entry *row = st_entry_row(entry);
    struct steptrace_site site = closely && st_pulse_site().line ? st_pulse_site() : site_of(entry);
    st_log unseen = {0};
    pthread_mutex_lock(&lock);
    for (watch *each = watches.items; each < watches.items + watches.count; each++) {
        bool ends = is_same_entry(each->until, row);
        if (closely || ends)
            check(each, &site, &unseen);
        if (ends || row->step > each->until->step)
            each->tensor.data = NULL;
    }
    pthread_mutex_unlock(&lock);
    st_watch_log(&unseen);
}

void st_watch_between_lines(void *stream)
{
    if (!closely || st_device_is_capturing(stream))
        return;
    struct steptrace_site site = st_pulse_site();
    st_log unseen = {0};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < watches.count; i++)
        check(&watches.items[i], &site, &unseen);
    pthread_mutex_unlock(&lock);
    st_watch_log(&unseen);
}

/* Any of the entry's views of the storage tells where that is in this process. */
static void activate(watch *each, struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->log.values.count && !each->tensor.data; i++) {
        const st_value *seen = &entry->log.values.items[i];
        if (seen->storage != each->value->storage)
            continue;
        each->tensor = st_value_tensor(&requests, each->value);
        each->tensor.data = (char *)entry->data.items[i] - seen->offset * seen->item_size +
                            each->value->offset * each->value->item_size;
        if (!memorise(each))
            each->tensor.data = NULL;
    }
}

void st_watch_after(struct steptrace_entry *entry, st_log *unseen)
{
    if (is_passed_over(entry))
        return;
    const st_entry *row = st_entry_row(entry);
    struct steptrace_site site = site_of(entry);
    site.name = st_log_text(&entry->log, row->name);
    pthread_mutex_lock(&lock);
    for (watch *each = watches.items; each < watches.items + watches.count; each++) {
        if (is_same_entry(each->from, row))
            activate(each, entry);
        else if (closely && st_entry_is_event(row))
            check(each, &site, unseen);
    }
    pthread_mutex_unlock(&lock);
}

void st_watch_forgive(const st_tensor *tensor)
{
    const char *start = tensor->data;
    const char *end = start + st_tensor_extent(tensor);
    pthread_mutex_lock(&lock);
    for (watch *each = watches.items; each && each < watches.items + watches.count; each++) {
        const char *data = each->tensor.data;
        if (data && data < end && start < data + st_tensor_extent(&each->tensor))
            memorise(each);
    }
    pthread_mutex_unlock(&lock);
}
