#include "replay/janitor.h"

#include "capture/recorder/proc.h"
#include "replay/processes.h"
#include "store/rank.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_ROUNDS = 200,
    QUIET_ROUNDS = 3, /* a process shows no environment while it execs */
    ROUND_MICROSECONDS = 10000
};

typedef struct {
    pid_t id;
    int cause; /* why there is no directory, or 0 */
    st_path directory;
} janitor;

static ST_ARRAY(janitor) janitors;

static bool has_variable(pid_t process, const char *pair)
{
    FILE *file = fopen(st_proc_file(process, "environ").text, "re");
    char *each = NULL;
    bool found = false;
    for (size_t capacity = 0; file && !found && getdelim(&each, &capacity, '\0', file) > 0;)
        found = strcmp(each, pair) == 0;
    free(each);
    if (file)
        fclose(file);
    return found;
}

/* They have lost their common ancestor, but isolation hands its variable on through every exec. */
static bool kill_isolated(const char *directory)
{
    char *pair = st_format("STEPTRACE_SCRATCH=%s", directory);
    st_numbers ids = {0};
    bool any = false;
    st_list_numbered("/proc", "%" PRId64, &ids);
    for (size_t i = 0; i < ids.count; i++)
        any |= has_variable((pid_t)ids.items[i], pair) && kill((pid_t)ids.items[i], SIGKILL) == 0;
    free(ids.items);
    free(pair);
    return any;
}

static void clean_up(const char *directory, void (*clean)(const char *))
{
    for (int round = 0, quiet = 0; round < MOST_ROUNDS && access(directory, F_OK) == 0; round++) {
        quiet = kill_isolated(directory) ? 0 : quiet + 1;
        if (quiet >= QUIET_ROUNDS || round == MOST_ROUNDS - 1)
            clean(directory);
        usleep(ROUND_MICROSECONDS);
    }
}

static void serve(char *template, void (*clean)(const char *), pid_t command, int reply)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    janitor self = {.id = getpid()};
    if (!mkdtemp(template) || !realpath(template, self.directory))
        self.cause = errno;
    st_write_all(reply, &self, sizeof self);
    closefrom(0);
    while (!self.cause && getppid() == command)
        sigwaitinfo(&all, NULL);
    if (!self.cause)
        clean_up(self.directory, clean);
    _exit(0);
}

static void end(pid_t id)
{
    kill(id, SIGKILL);
    waitpid(id, NULL, __WCLONE);
    st_spare_child(id, false);
}

bool st_janitor_make_directory(st_path template, void (*clean)(const char *))
{
    int reply[2];
    if (pipe2(reply, O_CLOEXEC) != 0)
        return false;
    pid_t command = getpid();
    /* A fork whose end sends no SIGCHLD, so that waiting for any child passes it over. */
    pid_t child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0)
        serve(template, clean, command, reply[1]);
    janitor made = {.cause = child < 0 ? errno : ECHILD};
    close(reply[1]);
    FILE *from = fdopen(reply[0], "r");
    st_need(from != NULL);
    bool is_made = fread(&made, sizeof made, 1, from) == 1 && !made.cause;
    fclose(from);
    if (is_made) {
        st_spare_child(child, true);
        ST_ADD(janitors, made);
        st_path_set(template, "%s", made.directory);
    } else if (child > 0) {
        end(child);
    }
    errno = made.cause;
    return is_made;
}

void st_janitor_dismiss(const char *directory)
{
    for (size_t i = 0; i < janitors.count; i++) {
        if (strcmp(janitors.items[i].directory, directory) == 0) {
            end(janitors.items[i].id);
            janitors.items[i] = janitors.items[--janitors.count];
            return;
        }
    }
}
