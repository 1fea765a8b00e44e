/* How much more memory this process may take. */
#ifndef ST_MEMORY_H
#define ST_MEMORY_H

#include <stdint.h>

/* The least of what the machine has available and what each control group around the process has left, in
 * either version. Cached files count as free. `root` is put before /proc and /sys, and is normally empty. */
uint64_t st_free_memory(const char *root);

#endif
