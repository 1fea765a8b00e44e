/* A step that did not end: how long to wait for it, and where a replay of it stopped. */
#ifndef ST_ENDING_H
#define ST_ENDING_H

#include "capture/protocol.h"
#include "store/trace.h"

/* The signal that ended the command, also as a wrapping shell reports it, or 0. */
int64_t st_ending_signal(const st_trace *trace);

/* When the command was asked to end from outside, or INT64_MAX. What its ranks did then is no cause. */
int64_t st_interrupted_at(const st_trace *trace);

/* A timeout or a lost connection, which another rank caused. */
bool st_is_communication_error(const st_log *log, const st_entry *failure);

/* Neither that nor an interrupt. `failure` may be NULL. */
bool st_is_own_failure(const st_log *log, const st_entry *failure);

typedef struct {
    int64_t last; /* when the rank last logged work, or 0 */
    double pause; /* the longest before that, in seconds */
} st_pace;

void st_pace_add(st_pace *pace, const st_entry *entry);
st_pace st_pace_of(const st_log *records);
bool st_is_long_silence(st_pace pace, int64_t until);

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
