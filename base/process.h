/* This process's descriptors, and other processes' states. */
#ifndef ST_PROCESS_H
#define ST_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/* By a signal, as with Ctrl-Z. False if it cannot be seen. */
bool st_process_is_stopped(pid_t process);

/* A new file takes the lowest free number, so in a process that was started with a standard stream closed, it
 * would get what is printed. This fills such places, with files that fail as closed ones do, until exec. */
void st_hold_standard_streams(void);

#endif
