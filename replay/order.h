/* An order: all that a machine needs to start one rank, besides its points and watches. It is a log, so that
 * it can be sent: the recorded launch, and then an entry with the command and the replay's own variables. */
#ifndef ST_ORDER_H
#define ST_ORDER_H

#include "replay/trial.h"

typedef struct {
    st_log log;
    const st_log *points, *watches; /* `watches` may be NULL */
} st_order;

/* Borrows from the plan and the request. Free its log. */
st_order st_order_make(const st_plan *plan, size_t index, const st_request *request, st_trial_kind kind);

/* Its "rank", its recorded "start_up" time, or whether it is "verbose", "allows_network", "has_watches" or
 * "has_pulse". */
int64_t st_order_figure(const st_log *order, const char *name);

/* These two are for the rank, between fork and exec. The second returns only if it fails, having said why. */
void st_order_set_variables(const st_log *order);
void st_order_execute(const st_log *order);

#endif
