/* Which environment variables a trace may hold, and what launchers say through them. */
#ifndef ST_ENVIRONMENT_H
#define ST_ENVIRONMENT_H

#include <stdbool.h>
#include <stdint.h>

/* It can change arithmetic, imports or the ranks' layout. */
bool st_variable_matters(const char *name);

/* Of those, one that selects kernels or an order of operations, and names no path, host or device. */
bool st_variable_steers_arithmetic(const char *name);

/* It says which rank of which job a process is. */
bool st_variable_places_rank(const char *name);

/* By its name, or by the form of a well-known token or of a URL with a login. Either may be empty. */
bool st_variable_looks_secret(const char *name, const char *value);

/* That, or its value looks random or assigns a secret. Such a value is never stored. */
bool st_variable_holds_secret(const char *name, const char *value);

/* Of those, one whose value is not also an ordinary word or path, so that it is hidden in other text too. */
bool st_variable_is_worth_hiding(const char *name, const char *value);

/* What follows `password=`, `"token":` or the like, or NULL. */
const char *st_assigned_secret(const char *value);

/* It describes a terminal, a shell or a login, so nobody misses it in a replay. */
bool st_variable_is_incidental(const char *name);

/* One of the processes that a launcher started. What it does not say is -1 and 0. */
typedef struct {
    int64_t index, count;
} st_task;

/* This process as mpirun or srun numbers it. */
st_task st_scheduled_task(void);

/* The same, unless RANK is set. */
st_task st_own_task(void);

#endif
