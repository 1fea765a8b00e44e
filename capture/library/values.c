/* Adding a value to an entry: digesting it, and keeping its bytes. */
#include "base/leaf.h"
#include "base/secrets.h"
#include "capture/library/breakpoint.h"
#include "capture/library/limits.h"
#include "capture/library/remote.h"
#include "capture/library/stream.h"
#include "capture/library/trouble.h"

#include <stdlib.h>
#include <string.h>

static st_session *const session = &st_the_session;

static void keep_bytes(st_log *log, const st_tensor *tensor, st_digest digest)
{
    st_walk walk;
    st_walk_init(&walk, tensor);
    if (st_log_blob(log, digest))
        return;
    if (!ST_RESERVE(log->bytes, walk.size)) {
        log->exhausted = true;
        return;
    }
    st_walk_gather(&walk, 0, walk.size, log->bytes.items + log->bytes.count);
    st_log_add_blob(log, (st_blob){.digest = digest, .size = walk.size, .offset = log->bytes.count});
    log->bytes.count += walk.size;
}

void st_entry_give_up_snapshot(struct steptrace_entry *entry, bool was_refused)
{
    ST_LOCKED;
    if (!was_refused)
        st_trouble_lose_snapshots(ST_GAP_MEMORY);
    entry->slot->staging = false;
    entry->slot = NULL;
}

/* Copies and digests in one pass. */
static st_summary stage(struct steptrace_entry *entry, const st_tensor *tensor, st_number number)
{
    size_t size = st_tensor_size(tensor);
    size_t gap = size < ST_LEAF_SIZE ? 0 : -entry->slot->used % ST_COPY_ALIGNMENT;
    char *copy = st_slot_has_room(entry->slot, gap, size) ? st_slot_reserve(entry->slot, gap + size) : NULL;
    entry->slot->used += copy ? gap : 0;
    st_summary summary = st_summarise(tensor, number, copy ? copy + gap : NULL);
    if (!copy) {
        st_stream_tensor(entry, tensor, 0, summary.digest);
    } else if (!st_log_blob(&entry->log, summary.digest)) {
        st_string file = st_log_intern(&entry->log, ST_SLOT_FILE);
        st_log_add_blob(&entry->log, (st_blob){summary.digest, size, entry->slot->used, file, 0});
        entry->slot->used += size;
    }
    return summary;
}

/* Text, operands and notes are always kept. A replay keeps nothing else, since the recording has it. */
bool st_entry_wants_bytes(struct steptrace_entry *entry, const st_value *value, uint64_t size)
{
    if (!(value->flags & STEPTRACE_STORE) || st_entry_row(entry)->kind == STEPTRACE_SNAPSHOT)
        return false;
    if (st_value_is_text(&entry->log, value) || value->role == STEPTRACE_READ ||
        value->role == STEPTRACE_NOTE || st_breakpoint_keeps(st_entry_row(entry)))
        return true;
    ST_LOCKED;
    bool wanted = entry->mode == STEPTRACE_RECORD && st_limits_keep_inputs(entry->kept + size);
    entry->kept += wanted ? size : 0;
    return wanted;
}

/* An entry that has to queue may end up in a later file than the present one. */
bool st_entry_is_in_spool(const struct steptrace_entry *entry, st_digest digest)
{
    ST_LOCKED;
    return (!session->queued || session->queued == entry) && st_spool_holds(&session->spool, digest);
}

void st_entry_measure(struct steptrace_entry *entry, st_value *value, const st_tensor *tensor)
{
    st_number number = st_value_number(&entry->log, value);
    bool staged = value->flags & STEPTRACE_STORE && entry->slot;
    value->summary = staged ? stage(entry, tensor, number) : st_summarise(tensor, number, NULL);
    if (number != ST_OPAQUE && st_tensor_count(tensor) == 1) {
        value->sample = st_number_read(number, tensor->data);
        value->flags |= STEPTRACE_SAMPLED;
    }
    if (value->flags & STEPTRACE_STORE && !st_entry_is_in_spool(entry, value->summary.digest) &&
        st_entry_wants_bytes(entry, value, st_tensor_size(tensor)))
        keep_bytes(&entry->log, tensor, value->summary.digest);
}

static bool takes(struct steptrace_entry *entry, const struct steptrace_view *view)
{
    return entry && view->size >= sizeof *view && view->dimensions <= STEPTRACE_MAX_DIMENSIONS &&
           view->item_size &&
           !(st_entry_row(entry)->flags & STEPTRACE_WARM_UP && st_entry_is_point(st_entry_row(entry)));
}

void st_entry_add(struct steptrace_entry *entry, const char *name, const char *dtype,
                  const struct steptrace_view *view, const int64_t *layout)
{
    if (!takes(entry, view))
        return;
    int saved_errno = errno;
    st_log *log = &entry->log;
    st_value value = {
        .storage = view->storage,
        .offset = view->offset,
        /* A mapping's keys are part of its tensors' names. */
        .name = name && strchr(name, '\'') ? st_log_intern_concealed(log, name) : st_log_intern(log, name),
        .dtype = st_log_intern(log, dtype),
        .item = view->item,
        .role = (uint16_t)view->role,
        .flags = (uint16_t)view->flags,
        .item_size = (uint16_t)view->item_size,
        .dimensions = (uint16_t)view->dimensions,
    };
    if (st_breakpoint_keeps(st_entry_row(entry)))
        value.flags |= STEPTRACE_STORE;
    if (!(view->flags & STEPTRACE_ON_DEVICE))
        st_entry_measure(entry, &value, &(st_tensor){view->data, view->item_size, view->dimensions, layout});
    else
        log->exhausted |= !ST_PUSH(entry->awaited, ((st_awaited){.value = log->values.count}));
    st_log_add_value(log, value, layout);
    log->exhausted |= !ST_PUSH(entry->data, view->data);
    errno = saved_errno;
}

static void add_concealed(struct steptrace_entry *entry, const char *name, struct steptrace_view view,
                          size_t size)
{
    int saved_errno = errno;
    view.data = st_conceal(view.data, size);
    entry->log.exhausted |= !view.data;
    if (view.data)
        st_entry_add(entry, name, "text", &view, (int64_t[]){(int64_t)strlen(view.data), 1});
    free(view.data);
    errno = saved_errno;
}

static bool is_plain_text(const char *dtype, const struct steptrace_view *view, const int64_t *layout)
{
    return view->item_size == 1 && view->dimensions == 1 && !(view->flags & STEPTRACE_ON_DEVICE) &&
           layout[1] == 1 && dtype && strcmp(dtype, "text") == 0;
}

void steptrace_add(struct steptrace_entry *entry, const char *name, const char *dtype,
                   const struct steptrace_view *view, const int64_t *layout)
{
    if (!takes(entry, view))
        return;
    if (is_plain_text(dtype, view, layout) && st_holds_secret(view->data, (size_t)layout[0])) {
        add_concealed(entry, name, *view, (size_t)layout[0]);
        return;
    }
    if (view->flags & STEPTRACE_COPIED)
        st_remote_warn_of_waiting(entry, name);
    struct steptrace_view placed = *view;
    if (view->flags & STEPTRACE_ON_DEVICE && view->storage)
        st_regions_learn(&placed, dtype, layout);
    st_entry_add(entry, name, dtype, &placed, layout);
}
