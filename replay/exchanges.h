/* Which events of a replay's ranks sent what another received. Ranks are positions in its list. */
#ifndef ST_EXCHANGES_H
#define ST_EXCHANGES_H

#include "replay/replay.h"

typedef struct {
    size_t rank;
    const st_entry *event;
    size_t next; /* of the same call */
} st_sending;

typedef ST_ARRAY(st_sending) st_sendings;

typedef struct {
    uint64_t call;
    size_t next; /* of the same event */
} st_receipt;

typedef struct {
    st_sendings sendings;
    ST_ARRAY(st_receipt) receipts;
    st_map by_call, by_event;
} st_exchanges;

void st_exchanges_init(st_exchanges *exchanges, const st_replay *replay);
void st_exchanges_init_alone(st_exchanges *exchanges, const st_log *log); /* as rank 0 */
void st_exchanges_free(st_exchanges *exchanges);

/* Empty unless the event receives. The caller frees it. */
st_sendings st_exchanges_senders(const st_exchanges *exchanges, size_t rank, const st_entry *event);

#endif
