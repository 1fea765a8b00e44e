/* The kernel's backstop for writes that do not pass through libc. */
#ifndef STEPTRACE_REPLAY_ISOLATE_LANDLOCK_H
#define STEPTRACE_REPLAY_ISOLATE_LANDLOCK_H

/* Confines the writes of this thread, and of all that it starts, to the scratch directory, /dev, /proc and
 * its standard output and error. Does nothing where the kernel cannot. */
void landlock_restrict_writes(void);

#endif
