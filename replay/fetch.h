/* Fetching the nodes' directories that a trace lacks from the nodes' own disks, through the user's launcher.
 */
#ifndef ST_FETCH_H
#define ST_FETCH_H

#include "replay/channel.h"
#include "replay/request.h"
#include "store/trace.h"

/* Adds to the trace's directory, which then needs opening again. Each node looks at the same path. */
bool st_fetch_nodes(const st_trace *trace, const st_replay_options *options, st_error *error);

/* A node's side of that. */
bool st_fetch_serve(const st_channel *channel, st_error *error);

#endif
