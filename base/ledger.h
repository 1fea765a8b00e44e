/* What a `record`, its recorder and its ranks share about the budgets. Whoever writes to the trace first
 * takes the bytes here, so together they never pass the disk budget. */
#ifndef ST_LEDGER_H
#define ST_LEDGER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    ST_SMALLEST_DISK_BUDGET = 512 << 10,
    ST_SMALLEST_MEMORY_BUDGET = 64 << 20,
};

/* Marks on the disk budget, in 64ths of it. */
typedef enum {
    ST_SEGMENT_PART = 1,      /* the ranks' open spools */
    ST_STRIDE_PART = 2,       /* the records from one snapshot to the next */
    ST_STEP_PART = 8,         /* one step's inputs */
    ST_SPARE_SNAPSHOTS = 32,  /* beyond it, snapshots thin out */
    ST_PINNED_SNAPSHOTS = 48, /* and beyond it, pinned ones give way */
    ST_HIGH_WATER = 56,       /* beyond it, old records give way */
    ST_RANKS_STOP = 60,       /* the rest is the recorder's room to work in */
    ST_WHOLE_BUDGET = 64,
} st_mark;

typedef struct {
    char writer[64]; /* whose it is */
    uint64_t disk_budget;
    int64_t neighbours; /* the `record`s on this machine */
    _Atomic uint64_t disk_used;
    _Atomic int64_t ranks;       /* that are connected now */
    _Atomic int64_t wanted_step; /* somebody asked for its snapshot; 0 if not */
} st_ledger;

/* In System V shared memory, which a rank reaches by a number alone, and which goes with its last user. Where
 * there is none, the ledger is this process's own and the number is -1, and attaching gives NULL. */
st_ledger *st_ledger_create(const char *writer, int *id);
st_ledger *st_ledger_attach(const char *writer, int id);
void st_ledger_detach(st_ledger *ledger);

static inline uint64_t st_ledger_mark(const st_ledger *ledger, st_mark mark)
{
    return ledger->disk_budget / ST_WHOLE_BUDGET * mark;
}

/* What a file of this size counts for: whole blocks, and its name in the directory and in end.h5. */
static inline uint64_t st_file_charge(uint64_t size)
{
    return (size + 4095) / 4096 * 4096 + 512;
}

/* False, having taken nothing, if that would pass the mark. Both accept a NULL ledger, which has no limit. */
bool st_ledger_take(st_ledger *ledger, uint64_t size, st_mark mark);
void st_ledger_give(st_ledger *ledger, uint64_t size);

#endif
