#include "capture/library/tape.h"

#include "capture/library/remote.h"

int32_t steptrace_private_ordinal(struct steptrace_entry *entry)
{
    return st_entry_row(entry)->ordinal;
}

/* Waits for one stream alone: a collective on another may need a call that is yet to come. */
static bool summarise_on_stream(const st_tensor *tensor, void *stream, st_summary *summary)
{
    st_batch *batch = st_batch_launch(&(st_batch_item){.tensor = *tensor, .number = ST_OPAQUE}, 1, stream);
    bool arrived = batch && st_batch_wait(batch);
    if (arrived)
        *summary = st_batch_summary(batch, 0);
    st_batch_free(batch);
    return arrived;
}

uint64_t steptrace_private_digest(void *bytes, int64_t size, uint32_t flags, void *stream)
{
    int saved_errno = errno;
    st_tensor tensor = {bytes, 1, 1, (int64_t[]){size, 1}};
    st_summary summary;
    bool read = flags & STEPTRACE_ON_DEVICE && st_batch_takes(st_batch_device(), &tensor)
                    ? summarise_on_stream(&tensor, stream, &summary)
                    : st_summarise_anywhere(&tensor, ST_OPAQUE, flags, &summary);
    errno = saved_errno;
    return read ? summary.digest.low : 0;
}

int64_t steptrace_private_planned(int64_t point, struct steptrace_site *site)
{
    const st_log *plan = &st_the_session.plan;
    if ((uint64_t)point >= plan->entries.count)
        return -1;
    const st_entry *entry = &plan->entries.items[point];
    site->name = st_log_text(plan, entry->name);
    site->module = st_log_text(plan, entry->module);
    site->file = st_log_text(plan, entry->file);
    site->code = st_log_text(plan, entry->code);
    site->detail = st_log_text(plan, entry->detail);
    site->line = entry->line;
    if (entry->value_count == 0)
        return 0;
    st_tensor tensor = st_value_tensor(plan, &plan->values.items[entry->first_value]);
    return (int64_t)(st_tensor_count(&tensor) & INT64_MAX);
}
