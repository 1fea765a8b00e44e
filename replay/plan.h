/* Choosing where a replay starts, and gathering what each rank needs from the trace. */
#ifndef ST_PLAN_H
#define ST_PLAN_H

#include "replay/request.h"
#include "store/trace.h"

typedef struct {
    int64_t number;
    st_log launch; /* step 0's records, which begin with the launch */
    st_log points; /* the origin, the snapshots to restore, and the records from the first of those on */
} st_rank_plan;

typedef struct {
    ST_ARRAY(st_rank_plan) ranks;
    int64_t start;         /* the step of the first snapshot */
    double start_up;       /* the seconds from the recording's launch to its first record */
    double seconds_before; /* what the recording took from that record to the snapshot */
    double seconds;        /* and to the end of the last step */
    double patience;       /* see st_hang_patience */
    int64_t deadline;      /* see st_replay_options */
    bool is_recorded;      /* some rank got as far as the last step */
    bool is_trailed, is_measured;
    bool is_unfinished;                 /* the last step did not end */
    bool restores_first, restores_last; /* the snapshots of `start` and of the last step */

    /* See replay/alone.h. */
    bool is_alone, is_gathered;
    struct {
        bool jumped, varies;
        double spread;
    } gathering; /* how the replay went that gathered the step */
} st_plan;

/* Free the plan even if this fails. */
bool st_plan_make(st_plan *plan, st_trace *trace, const st_request *request, st_strings *notes,
                  st_error *error);
void st_plan_free(st_plan *plan);

/* NULL if every class in the list is known, and otherwise the names that are. */
const char *st_withhold_check(const char *classes);

#endif
