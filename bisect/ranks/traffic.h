/* The ranks' logs of collectives, side by side. Calls are matched in order within a channel: a group's
 * collectives, or what one of its members sends to another. Ranks are positions in the trace's list. */
#ifndef ST_TRAFFIC_H
#define ST_TRAFFIC_H

#include "store/trace.h"

enum {
    ST_HABIT_STEPS = 3 /* before the trouble, whose calls show what is usual */
};

/* A channel's calls up to the end of a step. */
typedef struct {
    int64_t step;
    int32_t issued;
    uint64_t chain; /* a hash of what they were */
} st_tally;

typedef struct {
    size_t rank;
    st_tally total;
    int32_t completed;
    ST_ARRAY(st_tally) tallies; /* kept for a channel's first member, with which the others are compared */
} st_member;

typedef struct {
    char *name;
    size_t group;
    bool is_between_peers;
    int32_t from, to; /* within the group; `from` is -1 for receives from any */
    ST_ARRAY(st_member) members;
    int64_t parted;         /* the step from which the members' tallies may differ */
    int64_t horizon;        /* the steps that the first member finished */
    int32_t first_compared; /* the disk budget dropped calls before this one from some member */
    bool has_hole;          /* calls gave way to the budget while a running job was being read */
    bool is_loose;          /* its calls cannot be matched, since the receiver takes from any */
    bool has_graphs;        /* which make calls that are not logged */
    bool is_even;           /* all members made the same calls */
    bool is_settled;        /* and all of those finished */
} st_channel;

typedef struct {
    char *name;
    st_numbers ranks; /* by their number in the job; -1 where that is not known */
    bool is_listed;
} st_group;

typedef struct {
    size_t first, end; /* in the traffic's `calls` */
} st_span;

typedef struct {
    int64_t until; /* later entries are left out */
    bool is_running;
    ST_ARRAY(st_group) groups;
    ST_ARRAY(st_channel) channels;
    st_map group_index, channel_index;
    st_map first_uses;        /* the step in which any rank first made a call from a line */
    ST_ARRAY(size_t) touched; /* channels, by the rank that is being added */
    st_numbers steps;         /* that each rank finished */
    st_log calls;             /* from ST_HABIT_STEPS before the trouble on */
    ST_ARRAY(st_span) spans;  /* by rank */
    st_map call_index;
} st_traffic;

/* Call the first before anything else, and the second before each rank's entries. They make up for the steps
 * that the disk budget dropped. */
void st_traffic_begin(st_traffic *traffic, st_trace *trace);
void st_traffic_begin_rank(st_traffic *traffic, st_trace *trace, const st_rank *rank);

/* Add each rank's entries in order, and end each rank, in the trace's order. */
void st_traffic_add(st_traffic *traffic, int64_t number, const st_log *log, const st_entry *entry);
void st_traffic_end_rank(st_traffic *traffic, int64_t steps);

/* Then reads the calls that matter again. Without `open_too`, only channels that are not even matter. */
bool st_traffic_finish(st_traffic *traffic, st_trace *trace, bool open_too, st_error *error);
void st_traffic_free(st_traffic *traffic);

/* NULL unless that call was read. */
const st_entry *st_traffic_call(const st_traffic *traffic, const st_channel *channel, size_t rank,
                                int32_t sequence);
const st_channel *st_traffic_channel_of(const st_traffic *traffic, const st_entry *call);

/* The step in which any rank first made such a call from that line. */
int64_t st_traffic_first_use(const st_traffic *traffic, const st_entry *call);

/* Equal for calls that match, and for calls of one kind from one line. */
uint64_t st_call_signature(const st_log *log, const st_entry *call);
uint64_t st_call_site(const st_log *log, const st_entry *call);

#endif
