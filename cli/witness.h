/* A signal to the whole process group, or to every process of a scheduler's job, reaches the job by itself,
 * and passing it on would run its handler twice. Nothing in a signal says how it was addressed. So an idle
 * process stands beside the job with all signals held back: what it has got too, the job has. */
#ifndef ST_WITNESS_H
#define ST_WITNESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t id;
    char *const *command;
    uint64_t seen; /* by earlier witnesses, and not yet asked about */
} st_witness;

/* All signals must be blocked. `command` is the end of main's arguments. */
void st_witness_start(st_witness *witness, char *const *command);

/* For a signal that this process has just received. */
bool st_witness_has_seen(st_witness *witness, int signal);

void st_witness_end(const st_witness *witness);

#endif
