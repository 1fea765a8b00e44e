/* The half-written files that a killed writer leaves. A writer holds a lock on its own. */
#ifndef ST_LITTER_H
#define ST_LITTER_H

#include "base/files.h"

/* Makes the file in which `path` is written until it is whole, and names it in `partial`. -1 with errno set.
 */
int st_partial_open(st_path partial, const char *path);

/* Removes those of a trace's directory that no writer holds, if it may. */
void st_litter_remove(const char *directory);

/* Whether no other machine writes there. */
bool st_is_on_local_disk(const char *path);

#endif
