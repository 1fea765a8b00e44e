/* Gathering: one replay of all ranks, which adds to the trace what each needs to run alone. */
#ifndef ST_PAYLOADS_H
#define ST_PAYLOADS_H

#include "replay/replay.h"

typedef struct {
    st_replay replay;    /* has no trials if every rank was gathered before */
    st_numbers ranks;    /* that can now run alone; none if the replay diverged */
    int64_t collectives; /* of the ranks that were added */
    uint64_t bytes;      /* of the payloads that were added */
} st_gathering;

/* For the rank that the request names, or else for all. Free the result even if this fails. */
bool st_gather_payloads(st_gathering *result, st_trace *trace, const st_request *request, st_error *error);
void st_gathering_free(st_gathering *result);

#endif
