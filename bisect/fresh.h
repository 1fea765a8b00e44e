/* Finding a read of memory that nothing wrote, from two replays that filled fresh memory differently. */
#ifndef ST_FRESH_H
#define ST_FRESH_H

#include "bisect/verdict.h"

/* False if no loss, state or failure depends on the fill. `ones` is the replay whose fill may be NaN. Where
 * the job is not deterministic, only more NaNs count as a difference. */
bool st_find_uninitialised_read(const st_log *ones, const st_log *zeros, bool is_deterministic,
                                st_finding *finding);

#endif
