/* The native stacks of another process. */
#ifndef ST_NATIVE_STACKS_H
#define ST_NATIVE_STACKS_H

#include "base/log.h"

#include <sys/types.h>

/* Gives `deliver` the frame entries of one thread at a time, starting with the thread whose id within the job
 * is `first`. False if a thread had to be left out, and then the error says why. It may end this process. */
bool st_native_stacks(pid_t process, int memory, pid_t first, void (*deliver)(st_log *, void *),
                      void *argument, st_error *error);

#endif
