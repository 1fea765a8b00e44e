/* Finding the event that makes two replays of one plan differ. */
#ifndef ST_VARYING_H
#define ST_VARYING_H

#include "base/log.h"

/* An event of `a` that gives other results from equal inputs: the one that the first varying result
 * comes from, so that noise which leads nowhere, as in logging, is passed over. Failing that, the
 * first such event, or NULL. */
const st_entry *st_find_varying_event(const st_log *a, const st_log *b);

#endif
