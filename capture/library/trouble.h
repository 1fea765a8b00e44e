/* What a rank does when its recording is in trouble: it warns once, marks the gap, and lets the job go on.
 * All of these need the session's lock. */
#ifndef ST_TROUBLE_H
#define ST_TROUBLE_H

#include "base/gap.h"

/* One line on standard error, without the signals that a failed write raises. */
void st_trouble_print(const char *text);

/* The same, unless a process of this recording has warned already. */
void st_trouble_warn(const char *format, ...) ST_PRINTF(1);

/* Snapshots are being lost. Each reason is noted once. */
void st_trouble_lose_snapshots(st_gap gap);

/* False, with the gap noted, if the recorder is gone or stopped, so that waiting for it is of no use. */
bool st_trouble_check_recorder(void);

/* Between steps: looks after the recorder and the disk now and then, and may stop the recording. */
void st_trouble_look_around(void);

/* Our few descriptors must not be the ones that the job lacks. */
bool st_trouble_has_descriptors(void);

#endif
