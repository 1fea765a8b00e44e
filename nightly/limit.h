/* A time limit on the whole command, and signals that wait until it has cleaned up. */
#ifndef ST_LIMIT_H
#define ST_LIMIT_H

#include <stdbool.h>

/* 0 seconds is no limit. Once it is reached, every replay is ended as soon as it starts. */
void st_limit_begin(double seconds);

/* By the time, or by a signal. */
bool st_limit_is_reached(void);

/* Does not return if a signal came. */
void st_limit_end(void);

#endif
