/* Why a job's ranks stopped, from their logs alone: who waits for whom, and who is the cause. */
#ifndef ST_STANDSTILL_H
#define ST_STANDSTILL_H

#include "base/text.h"
#include "bisect/outcome.h"
#include "bisect/ranks/disagreement.h"

typedef enum {
    ST_NO_STANDSTILL,
    ST_MISMATCH,    /* see the disagreement */
    ST_STUCK_RANK,  /* others wait for one that is in no collective */
    ST_DEAD_RANK,   /* one ended first, with no exception and no exit */
    ST_UNDELIVERED, /* all the ranks that the trace has made the call, and it did not finish */
} st_standstill_kind;

/* What a rank waits in. */
typedef struct {
    const st_entry *call; /* in the traffic's calls, or NULL */
    const st_channel *channel;
    bool is_unmatched; /* a member has not made it */
} st_wait;

typedef struct st_standstill {
    st_standstill_kind kind;
    bool is_hang;
    size_t cause; /* a position among the ranks; for a mismatch that is not decided, one of its sides */
    st_traffic traffic;
    st_disagreement disagreement;
    st_wait *waits; /* by rank */
} st_standstill;

/* The traffic must hold all the outcome's ranks. */
bool st_standstill_find(st_standstill *standstill, st_trace *trace, const st_outcome *outcome,
                        st_error *error);
void st_standstill_free(st_standstill *standstill);

/* Whether a member of the channel in which `rank` waits keeps it waiting. */
bool st_is_awaited(const st_standstill *standstill, size_t rank, const st_member *member);

/* standstill_text.c */

/* "all_reduce of 4 float32" */
st_short st_describe_call(const st_log *log, const st_entry *call);

/* Whether a member is awaited, or has made another call in the place of that in which `rank` waits. */
bool st_holds_up(const st_standstill *standstill, size_t rank, const st_member *member);

enum {
    ST_CIRCLES = 3
};

/* The order of telling: 0 for the cause, 1 for those that wait in a call of its, and 2 for the rest. */
int st_circle_of(const st_standstill *standstill, size_t rank);

/* A line for each set of ranks that wait alike. */
void st_describe_waits(const st_standstill *standstill, const st_outcome *outcome, st_strings *lines);

/* One sentence without its stop, and a line for each side. */
char *st_summarise_standstill(const st_standstill *standstill, const st_outcome *outcome);
void st_describe_sides(const st_standstill *standstill, const st_outcome *outcome, st_strings *lines);

#endif
