/* How far apart two runs are in each step, from their records alone. */
#ifndef ST_COURSE_H
#define ST_COURSE_H

#include "bisect/difference.h"

typedef struct {
    double level; /* the distance that three quarters of the losses and state tensors stay within */
    double jump;  /* the most that any of them exceeds its own past and the level before, as a factor */
} st_stage;

/* A difference that no rounding makes: other data, settings, draws or initial weights. */
typedef struct {
    st_place place;
    int64_t rank;
    uint16_t role;
    char *name; /* NULL if there is none */
} st_host_cause;

typedef struct {
    ST_ARRAY(st_stage) steps; /* that both runs finished; each of its worst rank */
    st_host_cause cause;      /* the first after which the level leaps */
} st_course;

/* Free it even if this fails. */
bool st_course_read(st_course *course, st_trace *good, st_trace *bad, st_error *error);
void st_course_free(st_course *course);

/* The level between two logs of one step. */
double st_level_in_step(const st_log *good, const st_log *bad, int64_t step);

#endif
