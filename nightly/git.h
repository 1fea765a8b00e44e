/* Asking git, and where the user is. */
#ifndef ST_GIT_H
#define ST_GIT_H

#include "base/array.h"
#include "base/files.h"

/* Runs a short command, whose words end with NULL. Adds the lines that it prints, or with "-z" among the
 * words the names, unless `lines` is NULL. A failure has the command's own message. With a directory, the
 * variables that tie git to a repository are left out. */
bool st_ask(const char *directory, const char *const *words, st_strings *lines, st_error *error);

#define ST_ASK(directory, lines, error, ...) \
    st_ask(directory, (const char *[]){__VA_ARGS__, NULL}, lines, error)

/* It never refreshes an index, and runs none of the user's hooks. */
#define ST_GIT(directory, lines, error, ...) \
    ST_ASK(directory, lines, error, "git", "--no-optional-locks", "-c", "core.hooksPath=/dev/null", \
           __VA_ARGS__)

/* Unsets those variables, which a hook or an alias inherits. */
void st_git_leave_repository(void);

typedef struct {
    char id[65]; /* empty for none */
} st_commit;

bool st_commit_find(st_commit *commit, const char *directory, const char *name, st_error *error);

typedef struct {
    st_path directory;
    st_path root; /* of the repository, or that directory outside one */
    st_commit commit;
    bool is_dirty; /* tracked files have changed */
} st_checkout;

/* Of the current directory. Changes under `ignored`, which may be NULL, do not make it dirty. */
bool st_checkout_find(st_checkout *checkout, const char *ignored, st_error *error);

/* What follows `directory` and a slash in `path`: "" for the directory itself, NULL if it is elsewhere. */
const char *st_path_inside(const char *path, const char *directory);

#endif
