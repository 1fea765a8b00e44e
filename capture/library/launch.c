#include "capture/library/launch.h"

#include "base/environment.h"
#include "base/files.h"
#include "capture/protocol.h"

#include <stdlib.h>
#include <string.h>

static bool is_inherited(const char *pair)
{
    const char *inherited = getenv(ST_ENV_INHERITED);
    char hash[16];
    snprintf(hash, sizeof hash, ST_INHERITED_HASH, (uint32_t)st_hash(pair, strlen(pair), 0));
    return !inherited || strstr(inherited, hash);
}

/* A variable whose value may not be kept is noted by name. */
static void describe_variable(st_log *log, char *pair)
{
    char *equals = strchr(pair, '=');
    if (!equals || strncmp(pair, ST_ENV_PREFIX, strlen(ST_ENV_PREFIX)) == 0)
        return;
    bool inherited = is_inherited(pair);
    *equals = '\0';
    if (st_variable_is_incidental(pair))
        return;
    if ((!inherited || st_variable_matters(pair)) && !st_variable_looks_secret(pair, equals + 1))
        st_log_add_text(log, STEPTRACE_ENVIRONMENT, pair, equals + 1);
    else
        st_log_add_text(log, STEPTRACE_NOTE, pair, "");
}

void st_describe_launch(st_log *log, const char *const *argv, const char *directory)
{
    st_entry entry = {.kind = STEPTRACE_LAUNCH, .time = st_wall_time(), .ordinal = -1, .parent = -1};
    entry.file = st_log_intern(log, directory);
    st_log_add_entry(log, entry);
    for (; *argv; argv++)
        st_log_add_text(log, STEPTRACE_ARGUMENT, "", *argv);

    /* The environment at exec: what the job has set since, it sets again in a replay. */
    FILE *file = fopen("/proc/self/environ", "re");
    char *pair = NULL;
    size_t capacity = 0;
    while (file && getdelim(&pair, &capacity, '\0', file) > 0)
        describe_variable(log, pair);
    free(pair);
    if (file)
        fclose(file);
}
