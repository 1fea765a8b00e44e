/* The verdict on two runs, as far as their records decide it. */
#ifndef ST_DIFF_H
#define ST_DIFF_H

#include "bisect/difference.h"

/* `difference` starts zeroed. Free it and the verdict even if this fails. */
bool st_diff(st_verdict *verdict, st_difference *difference, st_trace *good, st_trace *bad, bool *bad_failed,
             st_error *error);

#endif
