/* A rank that runs alone, on a machine that may have fewer GPUs than its node had. */
#ifndef ST_ONE_GPU_H
#define ST_ONE_GPU_H

#include "replay/plan.h"

/* The rank sees the caller's GPUs. If the one of its LOCAL_RANK is not among them, it becomes local rank 0,
 * and so do the devices that its points name. */
void st_fit_to_gpus(st_rank_plan *rank);

#endif
