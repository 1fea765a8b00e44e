/* Paths and commands that mean the same in every checkout, and say nothing of a machine or its user. */
#ifndef ST_PORTABLE_H
#define ST_PORTABLE_H

#include "bisect/verdict.h"

/* A file inside `root` as seen from `directory`, and any other as ".../name". The caller frees the result. */
char *st_portable_path(const char *root, const char *directory, const char *path);

/* A command with its paths so, and with "..." for what looks like a secret or a host. NULL ends both. */
st_strings st_portable_command(const char *root, const char *directory, char *const *command);

/* Whether st_portable_command would hide more of it than paths. */
bool st_command_is_private(char *const *command);

/* Makes the verdict's source files relative to `root`. Those that are relative now start at `directory`, or
 * stay as they are if it is NULL. */
void st_verdict_to_root(st_verdict *verdict, const char *root, const char *directory);

#endif
