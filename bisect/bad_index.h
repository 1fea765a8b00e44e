/* Finding the index that made an operator fail. */
#ifndef ST_BAD_INDEX_H
#define ST_BAD_INDEX_H

#include "bisect/flow.h"
#include "bisect/verdict.h"

/* `records` are the recording's entries of the replayed steps, which hold the batches' bytes. False
 * if the operator takes no indices, or all of them are in range. */
bool st_find_bad_index(const st_flow *flow, const st_entry *failed, const st_log *records,
                       st_finding *finding);

#endif
