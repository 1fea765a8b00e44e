/* Running the job at another commit, in a clone that borrows the objects of the user's repository and writes
 * nothing to it. */
#ifndef ST_WORKTREE_H
#define ST_WORKTREE_H

#include "nightly/run.h"
#include "nightly/untracked.h"

/* What all worktrees of one command share. */
typedef struct {
    const st_checkout *home;
    const char *build; /* shell words, or NULL */
    st_untracked untracked;
} st_workshop;

/* Refuses a command that names files of the user's checkout. Free `untracked` even if this fails. */
bool st_workshop_open(st_workshop *workshop, const st_checkout *home, char *const *command, const char *build,
                      const char *links, st_error *error);

/* The worktree stays, since replays run in it. */
typedef struct {
    st_run run;
    st_path scratch;
    char *trouble; /* why there is no run, as in "does not build: ...", or NULL */
} st_visit;

/* The order's checkout is replaced. It is an error if the job loads the user's checkout, but not if the
 * commit does not build or run. The result is never NULL. */
bool st_visit_commit(st_visit **visit, const st_workshop *workshop, const st_commit *commit,
                     st_run_order order, st_error *error);
void st_visit_free(st_visit *visit);

/* As st_describe_run_end. */
char *st_describe_visit(const st_visit *visit);

/* Clones without checking anything out. */
bool st_clone(const char *from, const char *to, st_error *error);

#endif
