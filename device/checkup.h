/* What works of the CUDA path on this machine. */
#ifndef ST_CHECKUP_H
#define ST_CHECKUP_H

#include "base/array.h"

typedef enum {
    ST_WORKS,
    ST_ABSENT, /* nothing is wrong, but what depends on it is not available */
    ST_BROKEN
} st_health;

typedef struct {
    const char *name;
    st_health health;
    char *detail; /* owned */
} st_check;

typedef ST_ARRAY(st_check) st_checks;

/* Loads the driver and runs a kernel, so it is for the command and never for a job. `probe` is the
 * probe's path, and `prefix` the installation's, whose Python packages may hold NVIDIA's libraries. */
void st_device_check(st_checks *checks, const char *probe, const char *prefix);

static inline const char *st_health_name(st_health health)
{
    return (const char *[]){"works", "absent", "broken"}[health];
}

#endif
