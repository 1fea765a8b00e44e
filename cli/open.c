/* The paths among the arguments. */
#include "cli/cli.h"
#include "replay/fetch.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

bool st_open_argument(st_trace *trace, const st_arguments *arguments, size_t index, st_error *error)
{
    const char *path = arguments->traces[index];
    /* Of two runs, the restarts that matter are those of the bad one. */
    int64_t attempt = index + 1 == arguments->trace_count ? arguments->attempt : -1;
    if (!st_trace_open_attempt(trace, path, attempt, error))
        return false;
    /* Nothing can have joined a run of one machine. */
    if (!arguments->replay.launcher || trace->missing.count == 0 || !trace->ranks.items[0].node)
        return true;
    if (!st_fetch_nodes(trace, &arguments->replay, error))
        return false;
    st_trace_close(trace);
    return st_trace_open_attempt(trace, path, attempt, error);
}

bool st_check_new_path(const char *path, bool is_directory, st_error *error)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return st_fail(error, "%s exists, and is left as it is. Next: choose another name after -o", path);
    st_path directory;
    return (errno == ENOENT && (is_directory || path[strlen(path) - 1] != '/') &&
            st_path_set(directory, "%s", path) && access(dirname(directory), W_OK) == 0) ||
           st_fail(error, "cannot write %s: %s. Next: choose another path after -o", path, strerror(errno));
}
