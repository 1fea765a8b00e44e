/* Events by the numbers that findings give them. Only the job's work counts, from 0 in each step. */
#ifndef ST_NUMBERING_H
#define ST_NUMBERING_H

#include "bisect/saved.h"

int64_t st_count_events(const st_log *log, int64_t step);

/* Not its ordinal, which also counts the kernels and library calls inside operators. */
int64_t st_event_number(const st_log *log, const st_entry *event);

/* NULL if the step has no such event. */
const st_entry *st_numbered_event(const st_log *log, int64_t step, int64_t number);

/* The event that a finding names, in another replay of its step, which may number it otherwise. Or NULL. */
const st_entry *st_event_of_finding(const st_log *log, const st_finding *finding);

/* A step's numbers depend on whether what precedes its loop top is hashed. Where the saved verdict has a
 * finding in the request's last step, this makes the request see the step as that search did. */
void st_number_as_saved(st_request *request, const st_saved *saved, const st_trace *trace);

#endif
