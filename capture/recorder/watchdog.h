/* The watchdog: takes the stacks of ranks that fall silent, says when the job is hung, and notes when each
 * rank ends. docs/recording.md says what counts as progress. */
#ifndef ST_WATCHDOG_H
#define ST_WATCHDOG_H

#include "capture/recorder/activity.h"
#include "capture/recorder/client.h"

/* Times are in seconds, on the steady clock. */
typedef struct {
    const st_store *store;
    double hang_timeout; /* or 0 */
    bool kill_on_hang;
    st_family family;

    st_activity activity;
    double progressed_at, looked_at, announced_at;
    int64_t announcement; /* the time of the progress file, as last seen */
    bool stalled;
} st_watchdog;

/* All that can fail have done the rest of their work even so. */

/* `vitals` is the descriptor that the rank sent. */
void st_watchdog_admit(st_watchdog *watchdog, st_client *client, int vitals);

/* To be called several times a second. `is_idle` says that no rank's message is waiting. */
bool st_watchdog_tick(st_watchdog *watchdog, const st_clients *clients, bool is_idle, st_error *error);

/* Call it before the client's socket is closed. */
bool st_watchdog_dismiss(st_watchdog *watchdog, st_client *client, st_error *error);

void st_watchdog_finish(const st_watchdog *watchdog);

#endif
