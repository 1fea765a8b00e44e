/* Following a difference between two replays back through their events to where it began. */
#ifndef ST_DIVERGENCE_H
#define ST_DIVERGENCE_H

#include "bisect/flow.h"
#include "bisect/verdict.h"

enum {
    ST_GOOD,
    ST_BAD,
    ST_SIDES
};

typedef enum {
    ST_ORIGIN_NONE,
    ST_ORIGIN_COMPUTED,  /* equal inputs, different outputs */
    ST_ORIGIN_ARGUMENTS, /* equal tensors, different scalar arguments */
    ST_ORIGIN_GENERATOR, /* a draw from another generator */
    ST_ORIGIN_UNPAIRED,  /* an event that only one run has */
    ST_ORIGIN_OPERAND,   /* the event is given another tensor, or another part of one */
    ST_ORIGIN_UNSEEN,    /* the event's output changed before it was read */
    ST_ORIGIN_OUTSIDE,   /* memory that no replayed event wrote */
} st_origin_kind;

typedef struct {
    st_origin_kind kind;
    int side;
    const st_entry *entry;
    const st_value *value, *twin; /* that differs, on this side and on the other; the latter may be NULL */
    size_t position;              /* in the bad run's log */
} st_origin;

typedef struct {
    st_flow flow;
    size_t *twins;  /* by entry */
    bool *followed; /* by value */
    st_map digests; /* of all its values */
} st_side;

typedef struct {
    st_side sides[ST_SIDES];
    const st_map *unwritten; /* the keys of buffers that differ in any case, or NULL */
    bool are_ranks;          /* of one run, whose generators and losses differ as a matter of course */
} st_divergence;

void st_divergence_init(st_divergence *divergence, const st_log *good, const st_log *bad);
void st_divergence_free(st_divergence *divergence);

/* The earliest origin of the differences at a point of the bad run: those of the named value, or
 * without a name those of the inputs, losses and state, or of what a failure was about, or an event read. */
st_origin st_divergence_trace(st_divergence *divergence, const st_entry *point, uint16_t role,
                              const char *name);

/* `point` is where the runs were first seen to differ. */
st_finding st_describe_origin(const st_divergence *divergence, st_origin origin, const st_entry *point);

#endif
