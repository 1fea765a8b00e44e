/* Numbers and sets of steps as users write them: "14", "10-12,20" or "all". */
#ifndef ST_STEPS_H
#define ST_STEPS_H

#include <stdbool.h>
#include <stdint.h>

/* A decimal number from 0 up, with nothing around it. */
bool st_parse_count(const char *text, int64_t *count);

/* The variable's value as such a number, or `missing`. */
int64_t st_environment_count(const char *name, int64_t missing);

bool st_steps_valid(const char *steps);
bool st_steps_contain(const char *steps, int64_t step);

#endif
