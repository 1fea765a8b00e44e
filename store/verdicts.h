/* The files in which `bisect` leaves its verdicts. A newer one takes the place of its attempt's older ones.
 */
#ifndef ST_VERDICTS_H
#define ST_VERDICTS_H

#include "store/trace.h"

/* The log's blobs must be in memory. Several commands may write at once, and the latest stays. */
bool st_verdict_file_write(const st_trace *trace, const st_log *log, st_error *error);

/* Fills an empty log with an attempt's newest file, if it has one. All bytes are read and checked, since
 * another command may replace the file at any time. */
bool st_verdict_file_read(st_trace *trace, int64_t attempt, st_log *log, st_error *error);

#endif
