/* Tells a wrong kernel from rounding, where a pack runs on another machine. */
#ifndef ST_PACK_ROUNDING_H
#define ST_PACK_ROUNDING_H

#include "pack/pack.h"

/* After st_pack_replay. If the runner asks for it, or the run is not exact and this machine differs, fills in
 * `verdict` and points the replay's `rounding` at it. It may run the pack again. */
bool st_examine_pack(st_pack_run *result, st_verdict *verdict, const st_pack *pack, const st_runner *runner,
                     st_error *error);

#endif
