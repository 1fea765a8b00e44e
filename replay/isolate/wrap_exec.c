/* Functions that start programs and load libraries. The exec family runs after vfork, so it uses only the
 * stack. */
#include <stdarg.h>

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"

#define PRELOAD "LD_PRELOAD="
#define SCRATCH "STEPTRACE_SCRATCH="
#define NETWORK "STEPTRACE_ALLOW_NETWORK="

struct launch {
    enum {
        EXEC,
        EXEC_OR_SHELL, /* hands a file of unknown format to the shell, as execvp does */
        SPAWN
    } kind;
    int dirfd;
    const char *path;
    int flags;
    char *const *argv;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static const char *find_variable(char *const *environment, const char *prefix)
{
    for (; environment && *environment; environment++)
        if (starts_with(*environment, prefix))
            return *environment + strlen(prefix);
    return "";
}

static bool lists_library(const char *preload)
{
    size_t length = strlen(isolation.library);
    for (; *preload; preload += strspn(preload, ": ")) {
        size_t item = strcspn(preload, ": ");
        if (item == length && memcmp(preload, isolation.library, length) == 0)
            return true;
        preload += item;
    }
    return false;
}

static size_t preload_size(const char *others)
{
    return sizeof PRELOAD + strlen(isolation.library) + 1 + strlen(others);
}

/* Writes the whole assignment, and returns its value. */
static const char *write_preload(char *out, const char *others)
{
    char *value = stpcpy(out, PRELOAD);
    char *end = value;
    if (!lists_library(others))
        end = stpcpy(stpcpy(end, isolation.library), *others ? ":" : "");
    memcpy(end, others, strlen(others) + 1);
    return value;
}

static int start(const struct launch *launch, char *const *environment)
{
    if (launch->kind == SPAWN)
        return libc.posix_spawn(launch->pid, launch->path, launch->actions, launch->attributes, launch->argv,
                                environment);
    if (launch->kind == EXEC_OR_SHELL)
        return libc.execvpe(launch->path, launch->argv, environment);
    if (launch->dirfd == AT_FDCWD && launch->flags == 0)
        return libc.execve(launch->path, launch->argv, environment);
    return libc.execveat(launch->dirfd, launch->path, launch->argv, environment, launch->flags);
}

/* Whatever environment the job chose, the child is isolated as this process is. */
static int start_isolated(const struct launch *launch, char *const *environment)
{
    size_t count = 0;
    while (environment && environment[count])
        count++;
    const char *others = find_variable(environment, PRELOAD);
    char preload[preload_size(others)];
    char scratch[sizeof SCRATCH + strlen(isolation.scratch)];
    char *variables[count + 4];
    write_preload(preload, others);
    stpcpy(stpcpy(scratch, SCRATCH), isolation.scratch);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!starts_with(environment[i], PRELOAD) && !starts_with(environment[i], SCRATCH) &&
            !starts_with(environment[i], NETWORK))
            variables[kept++] = environment[i];
    variables[kept++] = preload;
    variables[kept++] = scratch;
    if (isolation.allow_network)
        variables[kept++] = NETWORK "1";
    variables[kept] = NULL;
    return start(launch, variables);
}

static int find_on_path(struct node *node, char *candidate, const char *name)
{
    const char *directories = getenv("PATH");
    int error = ENOENT;
    for (const char *at = directories ? directories : "/bin:/usr/bin";; at++) {
        size_t length = strcspn(at, ":");
        if (length < PATH_MAX) {
            *(char *)mempcpy(candidate, length ? at : ".", length ? length : 1) = '\0';
            if (path_append(candidate, name) == 0 &&
                view_find(node, AT_FDCWD, candidate, LOOKUP_FOLLOW) == 0) {
                if (S_ISREG(node->mode) && libc.faccessat(AT_FDCWD, node_source(node), X_OK, AT_EACCESS) == 0)
                    return 0;
                error = EACCES;
            }
        }
        at += length;
        if (!*at)
            return fail(error);
    }
}

/* Points the launch at the program in the job's view. An untouched program keeps the path that the job
 * gave, from which scripts and virtual environments find their homes. */
static int locate(struct launch *launch, struct node *node, char *candidate, bool search)
{
    if (names_descriptor(launch->path, launch->flags))
        return 0;
    if (search && *launch->path && !strchr(launch->path, '/')) {
        if (find_on_path(node, candidate, launch->path) != 0)
            return -1;
        launch->path = candidate;
    } else if (view_find(node, launch->dirfd, launch->path, lookup_for(launch->flags)) != 0) {
        /* A spawned child may change its directory first. */
        return launch->actions && launch->path[0] != '/' && !path_on_disk(launch->path) ? 0 : -1;
    }
    if (!node->diverted)
        return 0;
    launch->dirfd = AT_FDCWD;
    /* An interpreter could not open a renamed script by its old name. */
    bool renamed = node->layer == LAYER_LOWER && strcmp(node->lower, node->path) != 0;
    path_copy(candidate, node->path);
    launch->path = renamed ? prepare_change(node, AT_FDCWD, candidate, LOOKUP_ENTRY) : node_source(node);
    return launch->path ? 0 : -1;
}

static int run(struct launch launch, char *const *environment, bool search)
{
    struct node node;
    char candidate[PATH_MAX];
    if (!isolating())
        return start(&launch, environment);
    if (locate(&launch, &node, candidate, search) != 0)
        return launch.kind == SPAWN ? errno : -1;
    return start_isolated(&launch, environment);
}

EXPORT int execveat(int dirfd, const char *path, char *const argv[], char *const environment[], int flags)
{
    struct launch launch = {.kind = EXEC, .dirfd = dirfd, .path = path, .flags = flags, .argv = argv};
    return run(launch, environment, false);
}

EXPORT int execve(const char *path, char *const argv[], char *const environment[])
{
    return execveat(AT_FDCWD, path, argv, environment, 0);
}

EXPORT int fexecve(int fd, char *const argv[], char *const environment[])
{
    return execveat(fd, "", argv, environment, AT_EMPTY_PATH);
}

EXPORT int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const environment[])
{
    struct launch launch = {.kind = EXEC_OR_SHELL, .dirfd = AT_FDCWD, .path = file, .argv = argv};
    return run(launch, environment, true);
}

EXPORT int execvp(const char *file, char *const argv[])
{
    return execvpe(file, argv, environ);
}

typedef int exec_function(const char *, char *const[], char *const[]);

static int exec_list(exec_function *exec, const char *path, const char *first, va_list rest,
                     bool has_environment)
{
    size_t count = 0;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, const char *))
        count++;
    va_end(counting);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        argv[i] = va_arg(rest, char *);
    return exec(path, argv, has_environment ? va_arg(rest, char **) : environ);
}

EXPORT int execl(const char *path, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    int result = exec_list(execve, path, first, rest, false);
    va_end(rest);
    return result;
}

EXPORT int execle(const char *path, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    int result = exec_list(execve, path, first, rest, true);
    va_end(rest);
    return result;
}

EXPORT int execlp(const char *file, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    int result = exec_list(execvpe, file, first, rest, false);
    va_end(rest);
    return result;
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    return run((struct launch){SPAWN, AT_FDCWD, path, 0, argv, pid, actions, attributes}, environment, false);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    if (!isolating())
        return libc.posix_spawnp(pid, file, actions, attributes, argv, environment);
    return run((struct launch){SPAWN, AT_FDCWD, file, 0, argv, pid, actions, attributes}, environment, true);
}

/* libc carries out file actions with internal calls, so their paths are translated as they are added. */
EXPORT int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int fd, const char *path,
                                            int flags, mode_t mode)
{
    struct node node;
    if (isolating()) {
        const char *target = prepare_open(&node, AT_FDCWD, path, flags);
        if (!target)
            return errno;
        /* /proc/self must mean the child. */
        if (node.layer != LAYER_KERNEL || node.diverted)
            path = target;
    }
    return libc.posix_spawn_file_actions_addopen(actions, fd, path, flags, mode);
}

EXPORT int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path)
{
    struct node node;
    if (isolating() && view_find(&node, AT_FDCWD, path, LOOKUP_FOLLOW) == 0 && node.diverted)
        path = node_source(&node);
    return libc.posix_spawn_file_actions_addchdir_np(actions, path);
}

/* system and popen take no environment, so variables that the job removed from its own are put back. */
static int restore_environment(void)
{
    if (!isolating())
        return 0;
    const char *others = find_variable(environ, PRELOAD);
    char preload[preload_size(others)];
    if (!lists_library(others) && setenv("LD_PRELOAD", write_preload(preload, others), 1) != 0)
        return -1;
    if (isolation.allow_network && !*find_variable(environ, NETWORK) &&
        setenv("STEPTRACE_ALLOW_NETWORK", "1", 1) != 0)
        return -1;
    if (strcmp(find_variable(environ, SCRATCH), isolation.scratch) == 0)
        return 0;
    return setenv("STEPTRACE_SCRATCH", isolation.scratch, 1);
}

EXPORT int system(const char *command)
{
    return restore_environment() == 0 ? libc.system(command) : -1;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    return restore_environment() == 0 ? libc.popen(command, mode) : NULL;
}

/* Returns `path`, or this thread's buffer with the path on disk. Kept out of line so that dlopen has no
 * frame of its own to hold on to. */
__attribute__((noinline)) static const char *locate_library(const char *path)
{
    static _Thread_local char located[PATH_MAX];
    struct node node;
    if (!isolating() || !path || !strchr(path, '/') || strchr(path, '$'))
        return path;
    if (view_lookup(&node, AT_FDCWD, path, LOOKUP_FOLLOW) != 0 || !node.diverted)
        return path;
    if (!node.mode && !path_on_disk(path))
        return path;
    path_copy(located, node_source(&node));
    return located;
}

/* The loader takes RUNPATH and $ORIGIN from whoever it returns to, so this must be a tail call. */
EXPORT void *dlopen(const char *path, int flags)
{
    path = locate_library(path);
    return libc.dlopen(path, flags);
}
