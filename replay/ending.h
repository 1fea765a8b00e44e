/* A step that did not end: how long to wait for it, and where a replay of it stopped. */
#ifndef ST_ENDING_H
#define ST_ENDING_H

#include "capture/protocol.h"
#include "store/trace.h"

/* For a job that hung, or was silent for long before it was killed: the seconds after which a replay's
 * silence counts as the same hang. Otherwise 0. `records` are those of its last steps. */
double st_hang_patience(const st_trace *trace, const st_log *records);

/* Drops the copies that a careful replay logged of events that then finished, and adds its last line. */
void st_settle_unfinished(st_log *log, const st_pulse *pulse);

/* The first event with this flag, or NULL. */
const st_entry *st_find_flagged_event(const st_log *log, uint32_t flag);

/* The innermost event that was running when the process ended, or NULL. */
const st_entry *st_find_unfinished(const st_log *log);

#endif
