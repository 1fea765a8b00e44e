/* Text for terminals. Names and messages come from jobs and traces, so they are never trusted. */
#ifndef ST_TEXT_H
#define ST_TEXT_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

/* The size of the UTF-8 character that `text` begins with. A byte that begins none has the code -1. */
size_t st_next_character(const char *text, int32_t *code);

/* Whether a character acts on the text around it, rather than being shown. */
bool st_is_control(int32_t code);

/* One line of valid UTF-8, in which control characters, stray bytes, and what a CI runner would take for a
 * command are spelled out, as in \x1b. The caller frees it. */
char *st_visible(const char *text);

/* Prints one line, made visible. */
void st_line(FILE *to, const char *format, ...) ST_PRINTF(2);

typedef enum {
    ST_STRONG,
    ST_REASSURING,
    ST_DOUBTFUL,
    ST_ALARMING
} st_tone;

/* The same, in colour if `to` is a terminal and NO_COLOR is not set. */
void st_heading(FILE *to, st_tone tone, const char *format, ...) ST_PRINTF(3);

/* A line on standard error, after "steptrace: ". */
void st_say(const char *format, ...) ST_PRINTF(1);

/* Whether a stream is a terminal that understands escape sequences. */
bool st_is_terminal(FILE *stream);

/* Replaces the unfinished last line of the terminal on standard error. NULL erases it, as does each of the
 * functions above that print. */
void st_status_line(const char *text);

/* Words, ended by NULL, as a shell would need them. The caller frees the result. */
char *st_quote(const char *const *words);

/* One path so, which lasts until the end of the statement. */
typedef struct {
    char text[sizeof(st_error)];
} st_word;

st_word st_quote_path(const char *path);

/* Short strings that last until the end of the statement's block. */
typedef struct {
    char text[256];
} st_short;

st_short st_show_duration(double seconds);
st_short st_show_size(uint64_t bytes);                       /* "1.5 GiB" */
st_short st_show_ranks(const int64_t *ranks, size_t count);  /* "rank 1" or "ranks 0, 2-5"; they ascend */
st_short st_show_list(const int64_t *numbers, size_t count); /* "[2, 3]" */

#endif
