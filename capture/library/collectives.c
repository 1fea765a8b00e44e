/* The log of collectives, sends and receives. Calls are matched in order within a channel: all of a group's
 * collectives are one, and so is what one member sends to another under one tag. */
#include "capture/library/collectives.h"

#include "base/secrets.h"
#include "capture/library/callers.h"
#include "capture/library/entry.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef struct {
    char *name, *members;
    int32_t own, size;
} group;

typedef struct {
    char *name;
    int32_t issued;
} channel;

static st_session *const session = &st_the_session;
static ST_ARRAY(group) groups;
static size_t declared; /* of those */
static ST_ARRAY(channel) channels;
static st_map channel_index;

static struct steptrace_entry *begin(struct steptrace_site site, uint32_t kind, const char *module,
                                     int32_t ordinal, const struct steptrace_entry *event)
{
    site.size = sizeof site;
    site.kind = kind;
    site.module = module;
    struct steptrace_entry *entry = steptrace_begin(&site);
    if (entry) {
        st_entry_row(entry)->ordinal = ordinal;
        st_entry_row(entry)->parent = event ? event->log.entries.items[0].ordinal : -1;
    }
    return entry;
}

int steptrace_private_mode(void)
{
    int mode = session->mode;
    return mode == STEPTRACE_OFF ? steptrace_mode() : mode;
}

static int32_t add_group(const char *name, int32_t own, int32_t size, const char *members)
{
    ST_LOCKED;
    group added = {strdup(name), strdup(members ? members : ""), own, size};
    if (added.name && added.members && ST_PUSH(groups, added))
        return (int32_t)groups.count - 1;
    free(added.name);
    free(added.members);
    return -1;
}

static bool take_undeclared(group *next)
{
    ST_LOCKED;
    if (session->mode == STEPTRACE_OFF || declared == groups.count)
        return false;
    *next = groups.items[declared++];
    return true;
}

void st_groups_declare(void)
{
    int saved_errno = errno;
    for (group next; take_undeclared(&next);) {
        char detail[48];
        snprintf(detail, sizeof detail, "{\"size\": %d}", next.size);
        struct steptrace_site site = {.name = next.members, .detail = detail};
        steptrace_commit(begin(site, STEPTRACE_GROUP, next.name, next.own, NULL), 0, NULL);
    }
    errno = saved_errno;
}

int32_t steptrace_group(const char *name, int32_t own, int32_t size, const char *members)
{
    if (steptrace_private_mode() == STEPTRACE_OFF || !name || own < 0 || own >= size)
        return -1;
    int32_t handle = add_group(name, own, size, members);
    st_groups_declare();
    return handle;
}

/* Needs the lock. ST_NONE if memory has run out. */
static size_t find_channel(const struct steptrace_collective *call)
{
    const group *among = &groups.items[call->group];
    bool sends = call->direction == STEPTRACE_TO_PEER;
    char name[320];
    int length = snprintf(name, sizeof name, "%.200s", among->name);
    if (call->direction != STEPTRACE_WITH_ALL)
        length += snprintf(name + length, sizeof name - (size_t)length, "|%d>%d#%" PRId64,
                           sends ? among->own : call->peer, sends ? call->peer : among->own, call->tag);
    /* A rank that sends to itself is both ends. */
    uint64_t key = st_hash(name, (size_t)length, call->direction);
    size_t at = st_map_get(&channel_index, key);
    if (at != ST_NONE)
        return at;
    channel added = {strdup(name), 0};
    if (added.name && ST_RESERVE(channels, 1) && st_map_set(&channel_index, key, channels.count)) {
        channels.items[channels.count] = added;
        return channels.count++;
    }
    free(added.name);
    return ST_NONE;
}

static int64_t take_ticket(const struct steptrace_collective *call)
{
    ST_LOCKED;
    size_t at = call->group >= 0 && (size_t)call->group < groups.count ? find_channel(call) : ST_NONE;
    if (at == ST_NONE || channels.items[at].issued == INT32_MAX)
        return -1;
    return (int64_t)at << 32 | channels.items[at].issued++;
}

/* Names are never freed. */
static const char *channel_of(int64_t ticket)
{
    ST_LOCKED;
    return ticket >= 0 && (size_t)(ticket >> 32) < channels.count ? channels.items[ticket >> 32].name : NULL;
}

/* All that the members must agree on, so that equal texts are matching calls. */
static void describe(char *text, size_t size, const struct steptrace_collective *call)
{
    int length = snprintf(text, size, "{\"count\": %" PRId64, call->count);
    if (call->dtype)
        length += snprintf(text + length, size - (size_t)length, ", \"dtype\": \"%.32s\"", call->dtype);
    if (call->reduction)
        length +=
            snprintf(text + length, size - (size_t)length, ", \"reduction\": \"%.32s\"", call->reduction);
    if (call->direction == STEPTRACE_WITH_ALL && call->peer >= 0)
        length += snprintf(text + length, size - (size_t)length, ", \"root\": %d", call->peer);
    snprintf(text + length, size - (size_t)length, "}");
}

int64_t steptrace_issue(const struct steptrace_site *site, const struct steptrace_collective *collective,
                        const struct steptrace_entry *event)
{
    if (session->mode == STEPTRACE_OFF || site->size < sizeof *site || collective->size < sizeof *collective)
        return -1;
    int64_t ticket = take_ticket(collective);
    if (ticket < 0)
        return -1;
    int saved_errno = errno;
    char detail[192];
    describe(detail, sizeof detail, collective);
    struct steptrace_site described = *site;
    described.detail = detail;
    steptrace_commit(begin(described, STEPTRACE_ISSUED, channel_of(ticket), (int32_t)ticket, event),
                     collective->flags & (STEPTRACE_BATCHED | STEPTRACE_UNOBSERVED), NULL);
    errno = saved_errno;
    return ticket;
}

/* The adapter's locator takes the GIL, whose holder may be waiting for a thread that is not Python's. */
static bool may_locate(void)
{
    static void *(*_Atomic python_thread)(void);
    if (!session->is_native && !python_thread)
        python_thread = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    return session->is_native || (python_thread && python_thread());
}

int64_t steptrace_private_issue(const char *name, const struct steptrace_collective *collective,
                                const struct steptrace_entry *event)
{
    struct steptrace_site site = {.size = sizeof site, .name = name};
    if (session->mode != STEPTRACE_OFF && may_locate())
        st_locate(&site);
    return steptrace_issue(&site, collective, event);
}

/* An event is committed before its stream has run. The entry, and the event behind it, wait for that. */
static void hold_back(struct steptrace_entry *entry, void *stream)
{
    if (session->blocking || !st_device_is_present() || st_device_is_capturing(stream))
        return;
    st_batch *marker = ST_RESERVE(entry->batches, 1) ? st_batch_launch(NULL, 0, stream) : NULL;
    if (marker)
        entry->batches.items[entry->batches.count++] = marker;
}

/* A stream goes on after an abort, so what is held back for this call would pass for its success. */
static void fail_held_back(const char *name, int32_t ordinal)
{
    ST_LOCKED;
    for (struct steptrace_entry *each = session->queued; each; each = each->next) {
        st_entry *row = st_entry_row(each);
        if (row->kind == STEPTRACE_COMPLETED && row->ordinal == ordinal &&
            strcmp(st_log_text(&each->log, row->module), name) == 0)
            row->flags |= STEPTRACE_FAILED;
    }
}

/* What waits for a device that hangs never reaches the trace, so this goes before it. */
static void overtake(struct steptrace_entry *entry, const char *error)
{
    st_string message = st_log_intern_concealed(&entry->log, error);
    st_entry_row(entry)->error = message;
    st_entry_row(entry)->flags |= error ? STEPTRACE_FAILED : 0;
    ST_LOCKED;
    st_entry_row(entry)->step = session->queued ? st_entry_row(session->queued)->step : session->step;
    if (session->mode == STEPTRACE_REPLAY && st_entry_row(entry)->step > session->last_step)
        st_entry_free(entry); /* it would look as if another step had begun */
    else
        st_entry_publish(entry);
}

void steptrace_complete(int64_t ticket, const struct steptrace_entry *event, const char *error)
{
    const char *name = session->mode == STEPTRACE_OFF ? NULL : channel_of(ticket);
    int saved_errno = errno;
    struct steptrace_entry *entry =
        name ? begin((struct steptrace_site){0}, STEPTRACE_COMPLETED, name, (int32_t)ticket, event) : NULL;
    if (entry && error)
        fail_held_back(name, (int32_t)ticket);
    else if (entry && event)
        hold_back(entry, event->stream);
    if (entry && event)
        steptrace_commit(entry, error ? STEPTRACE_FAILED : 0, error);
    else if (entry)
        overtake(entry, error);
    errno = saved_errno;
}
