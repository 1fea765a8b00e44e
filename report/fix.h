/* What `try` prints. */
#ifndef ST_REPORT_FIX_H
#define ST_REPORT_FIX_H

#include "bisect/fix.h"
#include "report/report.h"

void st_report_fix(const st_reporter *reporter, const st_fix *fix);

#endif
