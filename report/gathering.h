/* What `gather` prints. */
#ifndef ST_REPORT_GATHERING_H
#define ST_REPORT_GATHERING_H

#include "replay/payloads.h"
#include "report/report.h"

void st_report_gathering(const st_reporter *reporter, const st_trace *trace, int64_t step,
                         const st_gathering *result);

#endif
