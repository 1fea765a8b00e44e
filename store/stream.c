/* A file whose first blobs a rank writes itself, before anything else about it is known. */
#include "base/layout.h"
#include "store/file.h"

#include <errno.h>
#include <unistd.h>

uint64_t st_stream_charge(uint64_t streamed)
{
    return streamed ? st_file_charge(ST_STREAM_OFFSET) + 4096 + streamed : 0;
}

bool st_stream_extend(const st_store *store, st_source_file *source, uint64_t size, st_error *error)
{
    st_path path;
    bool is_new = source->streamed == 0;
    uint64_t due = st_stream_charge(source->streamed + size) - st_stream_charge(source->streamed);
    bool paid = st_ledger_take(store->ledger, due, ST_WHOLE_BUDGET);
    source->streamed += paid ? size : 0;
    errno = EDQUOT;
    return (paid && st_path_set(path, "%s/%s", store->root, source->stream) &&
            (!is_new || st_file_create_empty(path))) ||
           st_fail(error, "cannot write %s/%s: %s", store->shown, source->stream, strerror(errno));
}

void st_stream_abandon(const st_store *store, st_source_file *source)
{
    st_path path;
    if (source->streamed && st_path_set(path, "%s/%s", store->root, source->stream))
        unlink(path);
    st_ledger_give(store->ledger, st_stream_charge(source->streamed));
    source->streamed = 0;
}
