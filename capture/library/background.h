#ifndef ST_BACKGROUND_H
#define ST_BACKGROUND_H

#include <stdbool.h>

/* Starts a detached thread. It takes no signals, which belong to the job's own threads. */
bool st_run_in_background(void *(*work)(void *));

#endif
