/* What a rank received goes to a file of its own, since a log is read into memory whole. */
#include "base/files.h"
#include "capture/library/remote.h"

#include <fcntl.h>
#include <stdlib.h>

static bool append(st_payload header, const char *bytes)
{
    static int file = -1;
    static st_map written;
    ST_LOCKED;
    const char *path = getenv(ST_ENV_PAYLOADS);
    if (file < 0 && path)
        file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return st_map_get(&written, header.digest.low) != ST_NONE ||
           (st_write_all(file, &header, sizeof header) && st_write_all(file, bytes, header.size) &&
            st_map_set(&written, header.digest.low, 0));
}

int steptrace_keep(const struct steptrace_view *view, const int64_t *layout)
{
    if (st_the_session.mode != STEPTRACE_REPLAY || view->size < sizeof *view)
        return 0;
    int saved_errno = errno;
    st_tensor tensor = {view->data, view->item_size, view->dimensions, layout};
    size_t size = st_tensor_size(&tensor);
    char *bytes = st_gather_anywhere(&tensor, view->flags);
    bool kept = bytes && append((st_payload){st_digest_bytes(bytes, size), size}, bytes);
    free(bytes);
    errno = saved_errno;
    return kept;
}
