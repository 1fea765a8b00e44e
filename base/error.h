/* Errors as messages for the user: the cause, then the next step. */
#ifndef ST_ERROR_H
#define ST_ERROR_H

#include <stdbool.h>

#define ST_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

typedef struct {
    char text[2048];
    bool damage;          /* the cause is a damaged file, rather than bad usage or a missing trace */
    bool is_out_of_reach; /* a step is needed that a budget did not keep */
} st_error;

/* The arguments may include error->text itself. */
void st_error_set(st_error *error, const char *format, ...) ST_PRINTF(2);

/* Sets the message and is false, so that `return st_fail(...)` ends a function. */
#define st_fail(...) (st_error_set(__VA_ARGS__), false)
#define st_fail_damaged(error, ...) ((error)->damage = true, st_fail(error, __VA_ARGS__))

#endif
