/* What `gather` prints, and what `replay` says of a rank that ran alone. */
#ifndef ST_REPORT_GATHERING_H
#define ST_REPORT_GATHERING_H

#include "replay/payloads.h"
#include "report/report.h"

void st_report_gathering(const st_reporter *reporter, const st_trace *trace, int64_t step,
                         const st_gathering *result);

/* How far the replay was compared, or NULL if all ranks ran. */
struct json_object *st_json_alone(const st_replay *replay);

#endif
