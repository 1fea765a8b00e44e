#include "capture/recorder/job.h"
#include "cli/cli.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LANDLOCK_VERSION_QUERY = 1
};

static void check_host(st_checks *checks, const st_installation *installation)
{
    ST_ADD(*checks, ((st_check){"library", ST_WORKS,
                                st_format("%s, version " STEPTRACE_VERSION, installation->library)}));
    st_path python;
    st_installed_python(python);
    if (python[0] == '/')
        ST_ADD(*checks, ((st_check){"Python", ST_WORKS, st_format("%s", python)}));
    bool has_landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_VERSION_QUERY) >= 2;
    char *detail = st_format(
        "%s", has_landlock ? "backs up a replay's isolation"
                           : "is not available: a replay's isolation rests on libc's functions alone");
    ST_ADD(*checks, ((st_check){"Landlock", has_landlock ? ST_WORKS : ST_ABSENT, detail}));
}

static int run(const st_arguments *arguments, st_error *error)
{
    st_installation installation;
    if (!st_installation_find(&installation, error))
        return -1;
    st_path prefix;
    st_installed_environment(prefix);
    st_checks checks = {0};
    check_host(&checks, &installation);
    st_device_check(&checks, installation.probe, prefix);
    arguments->reporter->checks(&checks);
    int status = ST_EXIT_OK;
    for (size_t i = 0; i < checks.count; i++) {
        status = checks.items[i].health == ST_BROKEN ? ST_EXIT_FINDING : status;
        free(checks.items[i].detail);
    }
    free(checks.items);
    return status;
}

const st_command st_doctor_command = {
    .name = "doctor",
    .help = "Usage: steptrace doctor [--json]\n\n"
            "Checks the driver, the GPU and NVIDIA's libraries, and says what can be observed here and what\n"
            "cannot. Exits with 1 if something is there and does not work.\n"
            "\nExample:\n  steptrace doctor --json\n",
    .options = "json",
    .run = run,
};
