/* Taking a rank's stacks. A child of the recorder does it, so that neither a slow library of symbols nor a
 * crash over what the job's memory holds can hold up its snapshots. */
#ifndef ST_TAKER_H
#define ST_TAKER_H

#include "capture/recorder/client.h"

/* Does nothing if one is at work already. */
void st_taker_start(st_client *client);

/* Saves what a taker has found, once it has ended. */
bool st_taker_collect(st_client *client, const st_store *store, bool wait, st_error *error);

/* For a rank that has moved. */
void st_taker_discard(st_client *client, const st_store *store);

#endif
