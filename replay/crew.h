/* The ranks of a trial that run on this machine: starting them isolated, and waiting for them. */
#ifndef ST_CREW_H
#define ST_CREW_H

#include "capture/protocol.h"
#include "capture/recorder/job.h"
#include "replay/meeting.h"
#include "replay/order.h"
#include "replay/processes.h"

typedef struct {
    st_installation installation;
    const char *scratch;
    st_meeting meeting;
    ST_ARRAY(st_log) orders;
    ST_ARRAY(st_process) processes; /* of those that were started */
} st_crew;

/* Free the crew even if this fails. */
bool st_crew_begin(st_crew *crew, const char *scratch, st_error *error);
void st_crew_free(st_crew *crew);

/* Writes the rank's files, and takes the order's log. */
bool st_crew_add(st_crew *crew, st_order *order, st_error *error);

/* Lets ranks connect to the rendezvous on this machine before it is bound. */
void st_crew_expect_port(const st_crew *crew, unsigned port);

/* Whoever was started is to be waited for, even if this fails. */
bool st_crew_start(st_crew *crew, const st_supervision *supervision, st_error *error);

/* The steady time of the last sign of life, or 0 while any rank is still warming up. */
int64_t st_crew_latest_beat(const st_crew *crew);

st_pulse st_read_pulse(const char *scratch, int64_t rank);

#endif
