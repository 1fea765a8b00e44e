/* `steptrace node`: what runs on each node of the user's launcher, on behalf of replay or bisect. */
#ifndef ST_DEPUTY_H
#define ST_DEPUTY_H

#include "base/error.h"

/* Fails only with an error that could not be handed to the command. */
bool st_deputy_serve(const char *ticket, st_error *error);

#endif
