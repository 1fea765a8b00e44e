/* What `flaky` prints. */
#ifndef ST_REPORT_FLAKY_H
#define ST_REPORT_FLAKY_H

#include "bisect/flaky.h"

void st_print_flakiness(const st_flakiness *result);
void st_print_flakiness_json(const st_flakiness *result);

#endif
