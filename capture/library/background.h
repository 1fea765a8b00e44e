#ifndef ST_BACKGROUND_H
#define ST_BACKGROUND_H

#include <stdbool.h>
#include <stdint.h>

/* Starts a detached thread. It takes no signals, which belong to the job's own threads. */
bool st_run_in_background(void *(*work)(void *));

/* Lets the digest start threads on this rank's share of the cores. */
void st_use_free_cores(int64_t local_ranks);

#endif
