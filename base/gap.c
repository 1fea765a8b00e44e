#include "base/gap.h"

#include <inttypes.h>
#include <sys/stat.h>

static const struct {
    const char *format, *reason;
} gaps[ST_GAP_KINDS] = {
    [ST_GAP_RECORDS] = {"gap-records-%" PRId64, "the trace took no more writes"},
    [ST_GAP_DISK] = {"gap-disk-%" PRId64, "the disk had no room for them, or took no writes"},
    [ST_GAP_MEMORY] = {"gap-memory-%" PRId64, "they did not fit in the memory or the file size limit"},
    [ST_GAP_RECORDER_GONE] = {"gap-recorder-gone-%" PRId64, "the recorder was gone"},
    [ST_GAP_RECORDER_STOPPED] = {"gap-recorder-stopped-%" PRId64, "the recorder was stopped"},
};

const char *st_gap_format(st_gap gap)
{
    return gaps[gap].format;
}

const char *st_gap_reason(st_gap gap)
{
    return gaps[gap].reason;
}

void st_gap_mark(int directory, const char *path, st_gap gap, int64_t step)
{
    st_path name;
    st_path whole;
    if (st_path_set(name, gaps[gap].format, step) && st_path_set(whole, "%s/%s", path, name))
        mknodat(directory, whole, S_IFREG | 0600, 0);
}
