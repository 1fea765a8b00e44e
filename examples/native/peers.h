/* The other ranks of a job that was started with RANK and WORLD_SIZE. NCCL is loaded only then, so the
 * trainer builds and runs alone without it. Every failure ends the process. */
#ifndef PEERS_H
#define PEERS_H

#include <stddef.h>

/* A number from the environment. */
int peers_setting(const char *name, int otherwise);

/* The thread's CUDA context must be current. */
void peers_join(int rank, int ranks);
void peers_leave(void);

/* In place, on a CUDA stream. */
void backend_sum_over_peers(float *data, size_t count, void *stream);

#endif
