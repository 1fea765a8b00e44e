#include "nightly/git.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

void st_git_leave_repository(void)
{
    const char *names[] = {"GIT_DIR",        "GIT_WORK_TREE", "GIT_INDEX_FILE",
                           "GIT_COMMON_DIR", "GIT_PREFIX",    "GIT_OBJECT_DIRECTORY"};
    for (size_t i = 0; i < ST_COUNT(names); i++)
        unsetenv(names[i]);
}

static void become(const char *directory, const char *const *words, int output, int errors)
{
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    if (directory)
        st_git_leave_repository();
    if (!directory || chdir(directory) == 0)
        execvp(words[0], (char *const *)words);
    dprintf(STDERR_FILENO, "cannot run %s: %s", words[0], strerror(errno));
    _exit(1);
}

/* Closes the file. */
static void read_lines(int file, int separator, st_strings *lines)
{
    FILE *stream = lseek(file, 0, SEEK_SET) == 0 ? fdopen(file, "r") : NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; stream && lines && (size = getdelim(&line, &capacity, separator, stream)) > 0;)
        ST_ADD(*lines, st_format("%.*s", (int)size - (line[size - 1] == separator), line));
    free(line);
    if (stream)
        fclose(stream);
}

bool st_ask(const char *directory, const char *const *words, st_strings *lines, st_error *error)
{
    int output = memfd_create("output", MFD_CLOEXEC);
    int errors = memfd_create("errors", MFD_CLOEXEC);
    pid_t child = output >= 0 && errors >= 0 ? fork() : -1;
    if (child == 0)
        become(directory, words, output, errors);
    int status = -1;
    if (child > 0)
        waitpid(child, &status, 0);
    int separator = '\n';
    for (const char *const *word = words; *word; word++)
        separator = strcmp(*word, "-z") == 0 ? '\0' : separator;
    st_strings complaints = {0};
    read_lines(output, separator, lines);
    read_lines(errors, '\n', &complaints);
    if (status != 0)
        st_error_set(error, "%s", complaints.count ? complaints.items[0] : "it failed without a message");
    st_strings_free(&complaints);
    return status == 0;
}

bool st_commit_find(st_commit *commit, const char *directory, const char *name, st_error *error)
{
    st_strings lines = {0};
    char *peeled = st_format("%s^{commit}", name);
    bool found =
        name[0] != '-' && ST_GIT(directory, &lines, error, "rev-parse", "--verify", peeled) && lines.count;
    snprintf(commit->id, sizeof commit->id, "%s", found ? lines.items[0] : "");
    free(peeled);
    st_strings_free(&lines);
    return found ||
           st_fail(error,
                   "this repository has no commit %s. Next: check its name, or fetch it; a shallow clone "
                   "needs git fetch --unshallow",
                   name);
}

const char *st_path_inside(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    if (strncmp(path, directory, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

static bool has_changes(const char *root, const char *ignored)
{
    st_path real;
    const char *inside = ignored && realpath(ignored, real) ? st_path_inside(real, root) : NULL;
    char *exclusion = inside ? st_format(":(exclude,literal)%s", inside) : NULL;
    st_strings lines = {0};
    st_error unknown = {0};
    bool has = !ST_GIT(root, &lines, &unknown, "status", "--porcelain", "--untracked-files=no", "--", ".",
                       exclusion) ||
               lines.count;
    free(exclusion);
    st_strings_free(&lines);
    return has;
}

bool st_checkout_find(st_checkout *checkout, const char *ignored, st_error *error)
{
    *checkout = (st_checkout){0};
    if (!realpath(".", checkout->directory))
        return st_fail(error, "cannot find the current directory: %s. Next: change to one that exists",
                       strerror(errno));
    st_strings lines = {0};
    bool is_tracked = ST_GIT(".", &lines, error, "rev-parse", "--show-toplevel") && lines.count &&
                      st_path_inside(checkout->directory, lines.items[0]);
    st_path_set(checkout->root, "%s", is_tracked ? lines.items[0] : checkout->directory);
    st_strings_free(&lines);
    if (is_tracked && st_commit_find(&checkout->commit, checkout->root, "HEAD", error))
        checkout->is_dirty = has_changes(checkout->root, ignored);
    return true;
}
