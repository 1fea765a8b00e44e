#include "capture/recorder/job.h"

#include "base/array.h"
#include "capture/protocol.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROBE "libsteptrace_probe.so"

bool st_installation_find(st_installation *installation, st_error *error)
{
    if (!st_installed_path(installation->probe, PROBE, error))
        installation->probe[0] = '\0';
    return st_installed_path(installation->library, "libsteptrace.so.0", error) &&
           st_installed_path(installation->boot, "python/boot", error) &&
           st_installed_path(installation->isolation, "libsteptrace_isolate.so", error);
}

void st_job_clear_environment(void)
{
    static const char *const names[] = {
        ST_ENV_EVENTS,        ST_ENV_DETERMINISTIC,
        ST_ENV_OWNER,         ST_ENV_TRACE,
        ST_ENV_RUN,           ST_ENV_SNAPSHOT_EVERY,
        ST_ENV_PLAN,          ST_ENV_DISK_BUDGET,
        ST_ENV_MEMORY_BUDGET, ST_ENV_OVERHEAD_BUDGET,
        ST_ENV_LEDGER,        ST_ENV_LOG,
        ST_ENV_INHERITED,     ST_ENV_JUMP,
        ST_ENV_HOST_EVENTS,   ST_ENV_RING,
        ST_ENV_ON_STREAM,     ST_ENV_FILL,
        ST_ENV_TMPDIR,        ST_ENV_WATCHES,
        ST_ENV_WATCH_CLOSELY, ST_ENV_PULSE,
        ST_ENV_WATCH_UNDO,    ST_ENV_TRAIL,
        ST_ENV_HIDE_AFTER,
    };
    for (size_t i = 0; i < ST_COUNT(names); i++)
        unsetenv(names[i]);
}

void st_job_prepend(const char *name, const char *path)
{
    const char *old = getenv(name);
    char *value = old && *old ? st_format("%s:%s", path, old) : st_format("%s", path);
    setenv(name, value, 1);
    free(value);
}

void st_job_add_adapter(const st_installation *installation)
{
    setenv(ST_ENV_LIBRARY, installation->library, 1);
    st_job_prepend("PYTHONPATH", installation->boot);
}

/* A recorded LD_PRELOAD may hold the probe of another installation. */
static void remove_probes(void)
{
    char *list = st_format("%s", getenv("LD_PRELOAD") ? getenv("LD_PRELOAD") : "");
    unsetenv("LD_PRELOAD");
    for (char *end = list + strlen(list), *at = end; end > list; *(end = at) = '\0') {
        while (at > list && !strchr(": ", *--at))
            continue;
        const char *path = at + (strchr(": ", *at) != NULL);
        if (*path && !strstr(path, PROBE))
            st_job_prepend("LD_PRELOAD", path);
    }
    free(list);
}

void st_job_add_probe(const st_installation *installation)
{
    const char *path = installation->probe;
    remove_probes();
    if (strchr(path, ' ')) { /* which LD_PRELOAD cannot hold */
        char *directory = st_format("%.*s", (int)(strlen(path) - sizeof PROBE), path);
        st_job_prepend("LD_LIBRARY_PATH", directory);
        free(directory);
        path = PROBE;
    }
    if (*path)
        st_job_prepend("LD_PRELOAD", path);
}

void st_job_set_number(const char *name, int64_t number)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, number);
    setenv(name, text, 1);
}
