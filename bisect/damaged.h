/* What may still be concluded from a trace whose damage was tolerated. */
#ifndef ST_DAMAGED_H
#define ST_DAMAGED_H

#include "bisect/verdict.h"
#include "store/trace.h"

/* Fails with the damage that hides the earliest step, or else with the first. There must be some. */
bool st_refuse_damaged(const st_trace *trace, st_error *error);

/* Notes the damage in a verdict that stands in spite of it, and fails for any other. */
bool st_heed_damage(st_verdict *verdict, const st_trace *trace, st_error *error);

/* Notes the damage in a verdict that is only shown, which then is not clean. */
void st_note_damage(st_verdict *verdict, const st_trace *trace);

#endif
