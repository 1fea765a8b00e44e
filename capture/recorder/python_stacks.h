/* The stacks of a Python interpreter, read from another process's memory while it runs. */
#ifndef ST_PYTHON_STACKS_H
#define ST_PYTHON_STACKS_H

#include "base/log.h"
#include "capture/protocol.h"

/* Adds a frame entry for each frame of each thread. The error says why there are none. */
bool st_python_stacks(st_log *log, int memory, const st_python_roots *roots, st_error *error);

#endif
