/* How `doctor` asks the probe what it wraps. */
#ifndef ST_COVERAGE_H
#define ST_COVERAGE_H

#include <stddef.h>

typedef struct {
    size_t wrapped, present;
} st_coverage;

/* Counts the wrappers whose names match an extended glob, and those of them that `library` defines. */
typedef st_coverage st_coverage_function(void *library, const char *pattern);
#define ST_COVERAGE_NAME "steptrace_probe_coverage"

#endif
