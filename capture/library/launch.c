#include "capture/library/launch.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/secrets.h"
#include "base/steps.h"
#include "capture/protocol.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static bool is_inherited(const char *pair)
{
    const char *inherited = getenv(ST_ENV_INHERITED);
    char hash[16];
    snprintf(hash, sizeof hash, ST_INHERITED_HASH, (uint32_t)st_hash_text(pair, 0));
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
    if ((!inherited || st_variable_matters(pair)) && !st_variable_holds_secret(pair, equals + 1))
        st_log_add_concealed(log, STEPTRACE_ENVIRONMENT, pair, equals + 1);
    else
        st_log_add_text(log, STEPTRACE_NOTE, pair, "");
}

/* Nanoseconds, or 0 if the kernel does not say. Field 22 is the start, in ticks since the boot. */
static int64_t process_age(void)
{
    char text[1024] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    const char *at = file && fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    if (file)
        fclose(file);
    for (int field = 2; at && field < 22; field++)
        at = strchr(at + 1, ' ');
    int64_t start = at ? strtoll(at, NULL, 10) * (ST_SECOND / sysconf(_SC_CLK_TCK)) : 0;
    struct timespec now;
    return start && clock_gettime(CLOCK_BOOTTIME, &now) == 0 ? now.tv_sec * ST_SECOND + now.tv_nsec - start
                                                             : 0;
}

/* What a reader needs to tell which ranks ran together, and where. */
static void describe_place(st_log *log)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    st_log_add_text(log, STEPTRACE_SETTING, "host", host);
    st_log_add_text(log, STEPTRACE_SETTING, "writer", getenv(ST_ENV_RUN));
    st_log_add_number(log, STEPTRACE_SETTING, "started", st_wall_time() - process_age());
    st_log_add_number(log, STEPTRACE_SETTING, "world_size", st_own_task().count);
    st_log_add_number(log, STEPTRACE_SETTING, "restarts",
                      st_environment_count("TORCHELASTIC_RESTART_COUNT", 0));
}

void st_describe_launch(st_log *log, const char *const *argv, const char *directory)
{
    st_entry entry = {.kind = STEPTRACE_LAUNCH, .time = st_wall_time(), .ordinal = -1, .parent = -1};
    entry.file = st_log_intern(log, directory);
    st_log_add_entry(log, entry);
    for (; *argv; argv++)
        st_log_add_concealed(log, STEPTRACE_ARGUMENT, "", *argv);
    describe_place(log);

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
