/* What `flaky` prints. */
#ifndef ST_REPORT_FLAKY_H
#define ST_REPORT_FLAKY_H

#include "bisect/flaky.h"
#include "report/report.h"

void st_report_flakiness(const st_reporter *reporter, const st_flakiness *result);

#endif
