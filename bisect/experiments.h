/* Further replays of a window's steps, each changed in one way, for causes that one replay cannot show. Each
 * function sets `found`, and then has put a finding at `position` in the verdict. */
#ifndef ST_EXPERIMENTS_H
#define ST_EXPERIMENTS_H

#include "bisect/flow.h"
#include "bisect/history.h"
#include "bisect/search.h"

/* For a replay that was not faithful: an ignored error, a race, or a read of unwritten memory. */
bool st_explain_unfaithful(const st_window *window, st_verdict *verdict, bool *found, st_error *error);

/* For a faithful one: an ignored error, an unseen write or a read of unwritten memory that `root` depends on.
 * `history` may be NULL. */
bool st_look_behind(const st_window *window, const st_flow *flow, const st_history *history,
                    const st_entry *root, st_verdict *verdict, size_t position, bool *found, st_error *error);

#endif
