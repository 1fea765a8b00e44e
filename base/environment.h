/* Which environment variables a trace may hold. */
#ifndef ST_ENVIRONMENT_H
#define ST_ENVIRONMENT_H

#include <stdbool.h>

/* It can change arithmetic, imports or the ranks' layout. */
bool st_variable_matters(const char *name);

bool st_variable_looks_secret(const char *name, const char *value);

/* It describes a terminal, a shell or a login, so nobody misses it in a replay. */
bool st_variable_is_incidental(const char *name);

#endif
