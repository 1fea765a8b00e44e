/* A process that cleans up if this command is killed outright, and otherwise does nothing. */
#ifndef ST_JANITOR_H
#define ST_JANITOR_H

#include "base/files.h"

/* As mkdtemp. Until st_janitor_dismiss, this command's death ends the processes that were isolated in the
 * directory, and then `clean` is called on it. The janitor makes it, so that it never exists unguarded. */
bool st_janitor_make_directory(st_path template, void (*clean)(const char *));

/* Does nothing for any other directory. */
void st_janitor_dismiss(const char *directory);

#endif
