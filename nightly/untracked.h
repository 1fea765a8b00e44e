/* The files of the user's checkout that git does not hold, and that a job may need in a worktree. */
#ifndef ST_UNTRACKED_H
#define ST_UNTRACKED_H

#include "nightly/git.h"

/* Paths from the repository's root. A job would write through a link, so what can be copied is. */
typedef struct {
    st_strings copied;
    st_strings linked;   /* virtual environments, links to elsewhere, and what the user named */
    st_strings left_out; /* too large, or compiled from another commit */
} st_untracked;

/* `links` names paths from the current directory, separated by commas, or is NULL. Free it even if this
 * fails. */
bool st_untracked_find(st_untracked *untracked, const st_checkout *checkout, const char *links,
                       st_error *error);
void st_untracked_free(st_untracked *untracked);

/* Neither replaces what the worktree at `to` has. */
bool st_untracked_link(const st_untracked *untracked, const char *from, const char *to, st_error *error);
bool st_untracked_copy(const st_untracked *untracked, const char *from, const char *to, st_error *error);

/* A note on what was left out, or NULL. The caller frees it. */
char *st_untracked_note(const st_untracked *untracked);

#endif
