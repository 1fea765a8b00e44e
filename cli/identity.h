/* Naming a run so that all its nodes agree without talking, from what their launcher tells each of them. */
#ifndef ST_IDENTITY_H
#define ST_IDENTITY_H

#include "store/trace.h"

/* False for a run of one machine that nothing will start again. `given` is the user's name, or NULL. */
bool st_identity_find(st_identity *identity, char *const *command, const char *given);

#endif
