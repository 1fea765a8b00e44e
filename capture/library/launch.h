/* Describes how this process was started, so that a replay can start it again. */
#ifndef ST_LAUNCH_H
#define ST_LAUNCH_H

#include "base/log.h"

void st_describe_launch(st_log *log, const char *const *argv, const char *directory);

#endif
