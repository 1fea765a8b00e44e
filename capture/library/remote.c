#include "capture/library/remote.h"

#include "capture/library/stream.h"

#include <stdlib.h>

static st_session *const session = &st_the_session;

/* Points the tensor at a copy of its span on the host, which the caller frees. */
static bool fetch(st_tensor *tensor)
{
    size_t size = st_tensor_extent(tensor);
    void *copy = malloc(size | 1);
    if (!copy || (size && !st_device_read(copy, tensor->data, size))) {
        free(copy);
        return false;
    }
    tensor->data = copy;
    return true;
}

bool st_summarise_anywhere(const st_tensor *tensor, st_number number, uint32_t flags, st_summary *summary)
{
    st_tensor local = *tensor;
    bool is_remote = flags & STEPTRACE_ON_DEVICE;
    if (is_remote && st_batch_takes(st_batch_device(), tensor)) {
        st_batch_item item = {.tensor = *tensor, .number = number};
        st_batch *batch = st_device_synchronise() ? st_batch_launch(&item, 1, NULL) : NULL;
        bool arrived = batch && st_batch_wait(batch);
        if (arrived)
            *summary = st_batch_summary(batch, 0);
        st_batch_free(batch);
        return arrived;
    }
    if (is_remote && !fetch(&local))
        return false;
    *summary = st_summarise(&local, number, NULL);
    if (is_remote)
        free(local.data);
    return true;
}

bool st_scatter_anywhere(const st_tensor *tensor, uint32_t flags, const char *bytes)
{
    st_tensor local = *tensor;
    st_walk walk;
    st_walk_init(&walk, tensor);
    bool is_remote = flags & STEPTRACE_ON_DEVICE && walk.size;
    if (is_remote && st_walk_is_dense(&walk))
        return st_device_write(tensor->data, bytes, walk.size);
    if (is_remote && !fetch(&local)) /* what lies in the gaps must stay */
        return false;
    walk.data = local.data;
    st_walk_scatter(&walk, bytes);
    bool written = !is_remote || st_device_write(tensor->data, local.data, st_tensor_extent(tensor));
    if (is_remote)
        free(local.data);
    return written;
}

char *st_gather_anywhere(const st_tensor *tensor, uint32_t flags)
{
    st_tensor local = *tensor;
    bool is_remote = flags & STEPTRACE_ON_DEVICE;
    if (is_remote && !fetch(&local))
        return NULL;
    st_walk walk;
    st_walk_init(&walk, &local);
    char *bytes = malloc(walk.size | 1);
    if (bytes)
        st_walk_gather(&walk, 0, walk.size, bytes);
    if (is_remote)
        free(local.data);
    return bytes;
}

static st_value *value_of(struct steptrace_entry *entry, const st_awaited *awaited)
{
    return &entry->log.values.items[awaited->value];
}

void st_remote_warn_of_waiting(const struct steptrace_entry *entry, const char *name)
{
    ST_LOCKED;
    if (entry->mode == STEPTRACE_RECORD)
        st_session_warn(ST_WARN_WAITING,
                        "%.200s cannot be digested on its device, so it is copied to the host, which "
                        "makes the job wait. Next: steptrace doctor",
                        name);
}

/* Moves the values that the kernel cannot take, or with `all` every one, through the host. */
static void go_through_host(struct steptrace_entry *entry, bool all)
{
    size_t kept = entry->launched;
    int device = all ? -1 : st_batch_device();
    for (size_t i = entry->launched; i < entry->awaited.count; i++) {
        st_value *value = value_of(entry, &entry->awaited.items[i]);
        st_tensor tensor = st_entry_tensor(entry, value);
        if (st_batch_takes(device, &tensor)) {
            entry->awaited.items[kept++] = entry->awaited.items[i];
        } else if (fetch(&tensor)) {
            st_remote_warn_of_waiting(entry, st_log_text(&entry->log, value->name));
            st_entry_measure(entry, value, &tensor);
            free(tensor.data);
        } else {
            value->role = ST_DROPPED;
        }
    }
    entry->awaited.count = kept;
}

static void stream_from_device(struct steptrace_entry *entry, st_value *value, const st_tensor *tensor)
{
    if (st_summarise_anywhere(tensor, st_value_number(&entry->log, value), value->flags, &value->summary))
        st_stream_tensor(entry, tensor, value->flags, value->summary.digest);
    else
        value->role = ST_DROPPED;
}

/* Streams the tensors of a snapshot that its slot has no room for. Single numbers always stay. */
static void stream_overflow(struct steptrace_entry *entry)
{
    size_t kept = entry->launched;
    size_t size = st_device_align(1);
    for (size_t i = entry->launched; i < entry->awaited.count; i++) {
        st_value *value = value_of(entry, &entry->awaited.items[i]);
        st_tensor tensor = st_entry_tensor(entry, value);
        size_t own = value->flags & STEPTRACE_STORE ? st_device_align(st_tensor_size(&tensor)) : 0;
        if (entry->slot && st_tensor_count(&tensor) > 1 && !st_slot_has_room(entry->slot, size, own)) {
            stream_from_device(entry, value, &tensor);
        } else {
            entry->awaited.items[kept++] = entry->awaited.items[i];
            size += own;
        }
    }
    entry->awaited.count = kept;
}

/* The slot may move as it grows, so it gets its whole size before any copy is aimed at it. */
static bool prepare_slot(struct steptrace_entry *entry)
{
    size_t size = 0;
    for (size_t i = entry->launched; i < entry->awaited.count; i++) {
        const st_value *value = value_of(entry, &entry->awaited.items[i]);
        st_tensor tensor = st_entry_tensor(entry, value);
        size += value->flags & STEPTRACE_STORE ? st_device_align(st_tensor_size(&tensor)) : 0;
    }
    entry->slot->used = st_device_align(entry->slot->used);
    if (!st_slot_reserve(entry->slot, size))
        st_entry_give_up_snapshot(entry, false);
    return !entry->slot || st_slot_pin(entry->slot);
}

static st_batch_item item_of(struct steptrace_entry *entry, st_awaited *awaited)
{
    st_value *value = value_of(entry, awaited);
    st_batch_item item = {.tensor = st_entry_tensor(entry, value),
                          .number = st_value_number(&entry->log, value)};
    /* After a fault, nothing can be read any more. */
    if (session->careful && st_entry_row(entry)->kind == STEPTRACE_OPERATOR &&
        st_operand_may_be_indices(&entry->log, value, &item.tensor))
        value->flags |= STEPTRACE_STORE;
    item.keep = st_entry_wants_bytes(entry, value, st_tensor_size(&item.tensor));
    if (entry->slot && value->flags & STEPTRACE_STORE) {
        item.copy = entry->slot->memory + entry->slot->used;
        entry->slot->used += st_device_align(st_tensor_size(&item.tensor));
        /* Everything else may change in the forward or backward pass. Step 0's must not be lost to a tear. */
        item.overlap = awaited->overlaps =
            !session->weights_change_early && st_entry_row(entry)->step > 0 &&
            (value->role == STEPTRACE_WEIGHT || value->role == STEPTRACE_MOMENT);
    }
    return item;
}

static bool launch(struct steptrace_entry *entry)
{
    st_awaited *first = entry->awaited.items + entry->launched;
    size_t count = entry->awaited.count - entry->launched;
    if (count == 0 || (entry->slot && !prepare_slot(entry)))
        return count == 0;
    st_batch_item *items = calloc(count, sizeof *items);
    for (size_t i = 0; items && i < count; i++)
        items[i] = item_of(entry, &first[i]);
    st_batch *batch =
        items && ST_RESERVE(entry->batches, 1) ? st_batch_launch(items, count, entry->stream) : NULL;
    free(items);
    if (!batch)
        return false;
    entry->batches.items[entry->batches.count++] = batch;
    for (size_t i = 0; i < count; i++) {
        first[i].batch = batch;
        first[i].item = i;
    }
    return true;
}

void st_remote_launch(struct steptrace_entry *entry)
{
    if (entry->launched == entry->awaited.count || entry->log.exhausted)
        return;
    if (st_device_is_capturing(entry->stream)) {
        while (entry->awaited.count > entry->launched)
            value_of(entry, &entry->awaited.items[--entry->awaited.count])->role = ST_DROPPED;
        st_entry_row(entry)->flags |= STEPTRACE_UNOBSERVED;
        return;
    }
    st_entry_row(entry)->stream = st_session_stream_number(entry->stream);
    go_through_host(entry, false);
    if (entry->slot)
        stream_overflow(entry);
    if (!launch(entry))
        go_through_host(entry, true);
    entry->launched = entry->awaited.count;
    if (session->blocking && entry->batches.count) {
        st_batch_wait(entry->batches.items[entry->batches.count - 1]);
        st_remote_collect(entry);
    }
}

const st_batch *st_remote_outstanding(const struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->batches.count; i++)
        if (!st_batch_has_arrived(entry->batches.items[i]))
            return entry->batches.items[i];
    return NULL;
}

static void give_up_torn_snapshot(struct steptrace_entry *entry, const st_value *value)
{
    ST_LOCKED;
    st_session_warn(ST_WARN_TORN,
                    "no snapshot at step %" PRId64
                    ": %s changed before the update, while it was being copied. "
                    "Later snapshots are copied before the step goes on.",
                    st_entry_row(entry)->step, st_log_text(&entry->log, value->name));
    session->weights_change_early = true;
    entry->slot->staging = false;
    entry->slot = NULL;
}

static void take_in(struct steptrace_entry *entry, const st_awaited *awaited)
{
    st_log *log = &entry->log;
    st_value *value = value_of(entry, awaited);
    st_tensor tensor = st_value_tensor(log, value);
    value->summary = st_batch_summary(awaited->batch, awaited->item);
    if (st_value_number(log, value) != ST_OPAQUE && st_tensor_count(&tensor) == 1) {
        value->sample = st_batch_first_number(awaited->batch, awaited->item);
        value->flags |= STEPTRACE_SAMPLED;
    }
    const char *bytes = st_batch_bytes(awaited->batch, awaited->item);
    st_digest digest = value->summary.digest;
    size_t size = st_tensor_size(&tensor);
    if (bytes && st_entry_row(entry)->kind != STEPTRACE_SNAPSHOT) {
        if (!st_entry_is_in_spool(entry, digest))
            st_log_add_bytes(log, digest, bytes, size);
    } else if (bytes && entry->slot) {
        /* The digest was taken in the stream's order, so it says what the copy must hold. */
        if (awaited->overlaps && !st_digest_equal(st_digest_bytes(bytes, size), digest))
            give_up_torn_snapshot(entry, value);
        else
            st_log_add_blob(log, (st_blob){digest, size, (uint64_t)(bytes - entry->slot->memory),
                                           st_log_intern(log, ST_SLOT_FILE), 0});
    }
}

void st_remote_collect(struct steptrace_entry *entry)
{
    for (size_t i = 0; i < entry->launched; i++) {
        st_awaited *awaited = &entry->awaited.items[i];
        if (awaited->batch && st_batch_has_arrived(awaited->batch))
            take_in(entry, awaited);
        else if (awaited->batch)
            value_of(entry, awaited)->role = ST_DROPPED;
        awaited->batch = NULL;
    }
    while (entry->batches.count)
        st_batch_free(entry->batches.items[--entry->batches.count]);
}

int steptrace_device_ready(void)
{
    int saved_errno = errno;
    bool ready = session->mode != STEPTRACE_OFF && st_device_is_present();
    errno = saved_errno;
    return ready;
}

void steptrace_await_snapshot(void *stream)
{
    int saved_errno = errno;
    if (session->mode == STEPTRACE_RECORD && st_device_is_present() && !st_device_is_capturing(stream))
        st_device_await_copies(stream);
    errno = saved_errno;
}

void *steptrace_snapshot_stream(void)
{
    int saved_errno = errno;
    void *stream =
        session->mode == STEPTRACE_RECORD && !st_device_is_capturing(NULL) ? st_device_copy_stream() : NULL;
    errno = saved_errno;
    return stream;
}
