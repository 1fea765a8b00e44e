/* What the recorder holds of one rank. */
#ifndef ST_CLIENT_H
#define ST_CLIENT_H

#include "capture/protocol.h"
#include "capture/recorder/budget.h"
#include "capture/recorder/pauses.h"

#include <pthread.h>

typedef struct {
    int socket;
    pid_t process; /* 0 if it is in a namespace that we cannot see */
    bool known;    /* it has said hello */
    bool has_gap;  /* a snapshot of it was lost */
    st_rank rank;
    st_holding *holding;
    st_costs costs; /* as last seen */
    const st_ring *ring;

    /* The watchdog's. */
    const st_vitals *vitals;
    int memory;               /* the process's own, or -1 */
    uint64_t moves, arrivals; /* as last seen */
    st_pauses pauses;
    pid_t taker;                   /* the process that is taking its stacks, or 0 */
    int taken;                     /* where that one writes them */
    uint64_t taken_at;             /* `moves` when it began */
    bool has_stacks, has_launches; /* on disk */
    pthread_t mourner;             /* waits for the rank's end, and sets `ended_at` */
    bool has_mourner;
    int64_t ended_at;
} st_client;

typedef ST_ARRAY(st_client *) st_clients;

#endif
