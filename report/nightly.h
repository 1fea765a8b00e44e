/* What `baseline`, `check` and `commits` print. */
#ifndef ST_REPORT_NIGHTLY_H
#define ST_REPORT_NIGHTLY_H

#include "nightly/baseline.h"
#include "nightly/check.h"
#include "nightly/commits.h"
#include "report/summary.h"

void st_report_baseline(const st_reporter *reporter, const char *path, const st_baseline_result *result,
                        const st_run *run);

/* Both also write the summaries, of which `summary` says the command, subject and time. They are false if
 * that fails. */
bool st_report_check(const st_reporter *reporter, const st_check_result *result,
                     const st_summary_files *files, st_ci_summary summary, st_error *error);
bool st_report_commits(const st_reporter *reporter, const st_commits_result *result,
                       const st_summary_files *files, st_ci_summary summary, st_error *error);

#endif
