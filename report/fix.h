/* What `try` prints. */
#ifndef ST_REPORT_FIX_H
#define ST_REPORT_FIX_H

#include "bisect/fix.h"

void st_print_fix(const st_fix *fix);
void st_print_fix_json(const st_fix *fix);

#endif
