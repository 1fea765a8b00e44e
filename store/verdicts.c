#include "store/verdicts.h"

#include "base/value.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* With the attempt filled in, this is the format of a name, which takes the time. */
#define NAME_FORMAT "verdict-%%" PRId64 "-attempt-%" PRId64 ".h5"

static st_numbers list_times(const st_trace *trace, int64_t attempt, st_path format)
{
    st_numbers times = {0};
    st_path_set(format, NAME_FORMAT, attempt);
    st_list_numbered(trace->store.root, format, &times);
    return times;
}

bool st_verdict_file_write(const st_trace *trace, const st_log *log, st_error *error)
{
    st_path format;
    st_path name;
    st_numbers times = list_times(trace, trace->attempt, format);
    int64_t time = st_wall_time();
    if (times.count && times.items[times.count - 1] >= time) /* from a machine whose clock is ahead */
        time = times.items[times.count - 1] + (times.items[times.count - 1] < INT64_MAX);
    free(times.items);
    st_path_set(name, format, time);
    if (!st_file_write(&trace->store, name, log, log->bytes.items, true, error))
        return false;
    times = list_times(trace, trace->attempt, format);
    for (size_t i = 0; i + 1 < times.count; i++) {
        st_path path;
        if (st_path_set(name, format, times.items[i]) && st_path_set(path, "%s/%s", trace->store.root, name))
            unlink(path);
    }
    free(times.items);
    return true;
}

static bool hold_bytes(st_log *log, st_error *error)
{
    for (st_blob *blob = log->blobs.items; blob < log->blobs.items + log->blobs.count; blob++) {
        st_need(ST_RESERVE(log->bytes, blob->size + 1));
        if (!st_blob_read(log, blob, log->bytes.items + log->bytes.count, error))
            return false;
        *blob = (st_blob){.digest = blob->digest, .size = blob->size, .offset = log->bytes.count};
        log->bytes.count += blob->size;
    }
    return true;
}

bool st_verdict_file_read(st_trace *trace, int64_t attempt, st_log *log, st_error *error)
{
    for (int64_t tried = -1;;) {
        st_path format;
        st_path name;
        st_numbers times = list_times(trace, attempt, format);
        int64_t newest = times.count ? times.items[times.count - 1] : -1;
        free(times.items);
        if (newest >= 0 && newest == tried) /* so it did not fail for being replaced */
            return false;
        error->damage = false;
        if (newest < 0)
            return true;
        st_path_set(name, format, tried = newest);
        if (st_file_read(&trace->store, name, log, error) && hold_bytes(log, error))
            return true;
        st_log_free(log);
    }
}
