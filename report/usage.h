/* What `show` says about the budgets, and what `snapshot` says. */
#ifndef ST_REPORT_USAGE_H
#define ST_REPORT_USAGE_H

#include "bisect/usage.h"

struct json_object;

void st_print_usage(st_trace *trace, const st_outcome *outcome);

/* Adds the members to an object, and returns it. */
struct json_object *st_json_add_usage(struct json_object *object, st_trace *trace, const st_outcome *outcome);

/* What `snapshot` prints. `reason` says why there is none, or is NULL. */
void st_report_snapshot(const st_trace *trace, int64_t step, const char *reason, bool as_json);

#endif
