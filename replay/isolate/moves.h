/* The log of renames. The kernel names a descriptor or a working directory by its place on disk, which for
 * a real entry never changes; playing the log forward gives its present name in the job's view. */
#ifndef STEPTRACE_REPLAY_ISOLATE_MOVES_H
#define STEPTRACE_REPLAY_ISOLATE_MOVES_H

/* The caller holds the overlay's lock. */
int moves_add(const char *from, const char *to);

/* Turns a path on disk, in a buffer of PATH_MAX bytes, into one in the job's view. Returns 1 if that changed
 * it, 0 if not, or -1. */
int moves_apply(char *path);

#endif
