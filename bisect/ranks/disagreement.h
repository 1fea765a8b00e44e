/* The first call at which a channel's members disagree, and which of them is in the wrong. */
#ifndef ST_DISAGREEMENT_H
#define ST_DISAGREEMENT_H

#include "bisect/ranks/traffic.h"

typedef struct {
    size_t rank;
    const st_entry *call; /* in the traffic's calls; NULL for a rank that exited instead */
    uint64_t side;        /* equal for those that agree */
} st_party;

typedef enum {
    ST_AGREED,
    ST_UNEQUAL, /* other operations, sizes or types met */
    ST_SHIFTED, /* they fit by chance, but a rank had skipped or added a call */
    ST_EXITED,  /* a rank ended instead */
    ST_CYCLE,   /* each party waits for the next, in another channel */
} st_disagreement_kind;

typedef struct {
    st_disagreement_kind kind;
    int64_t step;
    bool is_certain;       /* unequal calls met, here or later */
    int64_t shifted_since; /* the step of a shift long before unequal calls, or at most 0 */
    ST_ARRAY(st_party) parties;
    const st_party *culprit, *witness; /* two on different sides */
    const char *reason; /* for taking the first to be the cause; NULL if nothing decides that */
} st_disagreement;

/* The earliest of any channel. Members that merely have not got that far do not disagree. */
void st_disagreement_find(st_disagreement *found, const st_traffic *traffic, bool is_well);

/* Sets all that follows `parties`. */
void st_disagreement_judge(st_disagreement *found, const st_traffic *traffic);

#endif
