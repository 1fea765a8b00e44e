/* One rank of several, replayed without its peers: see docs/alone.md. A request asks for that with `alone`,
 * `has_rank` and `rank`. */
#ifndef ST_ALONE_H
#define ST_ALONE_H

#include "replay/plan.h"

/* A gathered file keeps its replay's spread as a whole number of these parts. */
#define ST_SPREAD_SCALE 1e15

/* False, with a message, if the job had no such rank or its files are not here. */
bool st_check_rank(const st_trace *trace, int64_t rank, st_error *error);

/* Whether all of the step can run: the job has one rank, or the step was gathered and the snapshots that this
 * needs are here. If not, the message says what to do, and a replay alone may still get through the backward
 * pass. */
bool st_can_run_alone(st_trace *trace, int64_t step, int64_t rank, st_error *error);

static inline bool st_runs_alone(const st_trace *trace, const st_request *request)
{
    return request->alone && trace->world_size > 1;
}

/* Such as "steptrace gather run --step 14", for the caller to free. A negative rank is left out. */
char *st_command_for_step(const char *subcommand, const st_trace *trace, int64_t step, int64_t rank);

/* Fails with `reason`, which may be the error's own text, and the command that gathers the step. */
bool st_refuse_ungathered(const st_trace *trace, const st_request *request, const char *reason,
                          st_error *error);

/* For replay/plan.c. The first chooses where the plan starts, and fills the empty `gathered` if it can. The
 * other two add to a rank's points what it needs to run alone, or to take part in a gathering. */
bool st_alone_choose_start(st_plan *plan, st_trace *trace, const st_request *request, st_log *gathered,
                           st_error *error);
bool st_alone_complete(st_plan *plan, st_trace *trace, const st_request *request, const st_log *gathered,
                       st_error *error);
bool st_gathering_complete(st_rank_plan *own, const st_plan *plan, const st_request *request,
                           st_error *error);

#endif
