/* What a replay is asked to do. */
#ifndef ST_REQUEST_H
#define ST_REQUEST_H

#include <stdbool.h>
#include <stdint.h>

/* The user's choices, which hold for every replay that one command runs. */
typedef struct {
    char *const *command; /* instead of the recorded one, or NULL */
    const char *withhold; /* classes of state that are not restored, separated by commas, or NULL */
    bool no_jump, allow_network, verbose;
} st_replay_options;

typedef struct {
    st_replay_options options;
    /* The steps whose events are wanted. Of the first, what precedes its loop top may be left out. */
    int64_t first, last;
    bool host_events;
} st_request;

#endif
