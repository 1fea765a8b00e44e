/* Fitting a rank's recorded variables to the machines that a replay has: where the ranks meet, through which
 * interface, and on which GPUs. These change this process's environment, so they belong between fork and
 * exec. */
#ifndef ST_MEETING_H
#define ST_MEETING_H

#include <net/if.h>
#include <netinet/in.h>
#include <stddef.h>

/* No launcher runs, so the lowest rank holds the rendezvous. */
typedef struct {
    size_t ranks; /* on all machines */
    char address[INET6_ADDRSTRLEN];
    unsigned port;
    char interface[IF_NAMESIZE]; /* that reaches the other machines, or empty if there are none */
} st_meeting;

/* On this machine alone. */
st_meeting st_meeting_here(size_t ranks, unsigned port);
void st_meeting_apply(const st_meeting *meeting);

/* The GPUs `first` to `first + count` as CUDA_VISIBLE_DEVICES would list them, for the caller to free.
 * NULL if this process sees fewer than `needed`. */
char *st_gpu_share(size_t first, size_t count, size_t needed);

#endif
