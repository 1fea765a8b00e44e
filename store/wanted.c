#include "store/wanted.h"

#include "base/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static const char name[] = "snapshot-wanted";

int64_t st_wanted_read(const st_store *store)
{
    st_path path;
    st_store_shared_path(path, store, name);
    char text[32] = "";
    int64_t step = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return 0;
    bool is_number = read(file, text, sizeof text - 1) > 0 && st_parse_count(text, &step);
    close(file);
    return is_number ? step : 0;
}

bool st_wanted_write(const st_store *store, int64_t step, st_error *error)
{
    st_path path;
    st_path partial;
    st_store_shared_path(path, store, name);
    st_path_set(partial, "%s.%d.partial", path, getpid());
    int file = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644); /* root may ask for a user */
    bool written = file >= 0 && dprintf(file, "%" PRId64, step) > 0;
    written = file >= 0 && close(file) == 0 && written && rename(partial, path) == 0;
    if (!written)
        st_error_set(error, "cannot write to %s: %s", store->shown, strerror(errno));
    unlink(partial);
    return written;
}

void st_wanted_remove(const st_store *store, int64_t step)
{
    st_path path;
    st_store_shared_path(path, store, name);
    if (st_wanted_read(store) == step)
        unlink(path);
}
