/* What the adapter measured of an event in a replay with `rounding`. docs/rounding.md defines the figures. */
#ifndef ST_GAUGE_H
#define ST_GAUGE_H

#include "base/log.h"

typedef struct {
    const st_log *log;
    const st_entry *entry; /* NULL for an event that does not exist */
    struct json_object *note;
    bool is_judged;       /* against an fp64 result; or else the figures are 0 */
    const char *unjudged; /* why not, or NULL if it was not looked at */
    const char *output;   /* the worst, of which `error` and `relative` are */
    double error, bias;   /* in units of rounding error */
    double relative, roundoff;
    double
        condition; /* by how much it magnifies relative noise in its inputs, in its most sensitive output */
} st_gauge;

st_gauge st_gauge_read(const st_log *log, const st_entry *entry);
void st_gauge_free(st_gauge *gauge);

/* The figures as a JSON object that the caller owns, or NULL if the event has none. */
struct json_object *st_gauge_figures(const st_log *log, const st_entry *entry);

/* Relative distances between an operand and its twin. */
typedef struct {
    double whole;
    double broad; /* leaves out what only a few elements contribute, as at the edge of a ReLU */
    double in_norm;
    bool is_sketched; /* if not, all three are `in_norm`, which is only a lower bound */
} st_distance;

/* Integers and generators that differ at all are infinitely far apart. Without a twin, all is 0. */
st_distance st_operand_distance(const st_gauge *own, const st_value *value, const st_gauge *twin);

/* Of its type; 0 if it is not a floating-point tensor. */
double st_value_roundoff(const st_log *log, const st_value *value);

#endif
