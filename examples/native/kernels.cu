#include "kernels.h"

#define KERNEL(name) \
    __global__ void name(name##_args args, int threads) \
    { \
        int i = blockIdx.x * blockDim.x + threadIdx.x; \
        if (i < threads) \
            name##_thread(args, i); \
    }

#define C_KERNEL(name, pointers) extern "C" KERNEL(name)
C_KERNELS(C_KERNEL)

namespace optimizer
{
KERNEL(momentum_sgd)
}
