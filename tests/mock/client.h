/* How the mock libraries reach the driver. Like the real ones, they import none of its symbols. */
#ifndef MOCK_CLIENT_H
#define MOCK_CLIENT_H

#include <cuda.h>
#include <stdbool.h>

typedef struct {
    __typeof__(cuLaunchKernel) *launch;      /* from cuGetProcAddress */
    __typeof__(cuLaunchKernelEx) *launch_ex; /* straight from dlsym */
    CUfunction kernel;                       /* a CUkernel, as the runtime passes */
} mock_client;

/* Makes the primary context current if the thread has none. */
bool mock_client_open(mock_client *client, const char *kernel);

#endif
