/* Text for terminals. Names and messages come from jobs and traces, so they are never trusted. */
#ifndef ST_TEXT_H
#define ST_TEXT_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

/* Prints one line, with every control character in it spelled out. */
void st_line(FILE *to, const char *format, ...) ST_PRINTF(2);

/* The same to standard error, after "steptrace: ". */
void st_say(const char *format, ...) ST_PRINTF(1);

/* Words, ended by NULL, as a shell would need them. The caller frees the result. */
char *st_quote(const char *const *words);

/* Short strings that last until the end of the statement's block. */
typedef struct {
    char text[256];
} st_short;

st_short st_show_duration(double seconds);
st_short st_show_ranks(const int64_t *ranks, size_t count);  /* "rank 1" or "ranks 0, 2-5"; they ascend */
st_short st_show_list(const int64_t *numbers, size_t count); /* "[2, 3]" */

#endif
