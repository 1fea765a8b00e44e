/* Running `steptrace node` through the user's launcher, letting its copies in, and ending them. */
#ifndef ST_FLEET_H
#define ST_FLEET_H

#include "replay/channel.h"
#include "replay/processes.h"
#include "replay/request.h"

typedef struct {
    st_channel channel;
    st_hello hello;
} st_fleet_node;

typedef struct {
    ST_ARRAY(st_fleet_node) nodes; /* in the launcher's order, if it numbers them */
    st_process launcher;
    bool is_complete;
} st_fleet;

/* Returns when all nodes have joined: as many as the options or the launcher say, or else `likely`. Close the
 * fleet even if this fails. */
bool st_fleet_open(st_fleet *fleet, const st_replay_options *options, size_t likely, const char *scratch,
                   const st_supervision *supervision, st_error *error);

/* A node whose connection closes ends its ranks and removes its scratch directory. */
void st_fleet_close(st_fleet *fleet);

#endif
