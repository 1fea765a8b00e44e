/* Keeps all that one `record` writes within its disk budget. docs/budgets.md says what gives way when. */
#ifndef ST_BUDGET_H
#define ST_BUDGET_H

#include "capture/recorder/archive.h"
#include "capture/recorder/thinning.h"

/* A rank's files. They stay in the budget after it has ended. */
typedef struct {
    st_rank rank;
    const st_vitals *vitals; /* NULL once it has ended */
    st_attempt *attempt;
    st_shelf *shelf;
    st_archive archive;
    int64_t refused;       /* snapshots that did not fit */
    uint64_t refused_size; /* of the last of those, as far as it had come */
} st_holding;

typedef struct {
    st_store *store; /* which has the ledger */
    size_t most_snapshots;
    ST_ARRAY(st_attempt *) attempts;
    ST_ARRAY(st_holding *) holdings;
    bool has_given_way; /* with more than spare snapshots */
} st_budget;

st_holding *st_budget_join(st_budget *budget, int64_t attempt, int64_t rank);
void st_budget_leave(st_budget *budget, st_holding *holding);

void st_budget_hear_anomalies(st_budget *budget);

/* Has old records give way until `size` more bytes are under the high-water mark. False if they are not. */
bool st_budget_make_room(st_budget *budget, uint64_t size);

/* The last spool is still being written unless the rank is gone. */
bool st_budget_file_spools(st_budget *budget, st_holding *holding, bool gone, st_error *error);

/* Answers ST_TENSOR_OFFERED. A refusal for want of budget is no error. */
bool st_budget_take_offer(st_budget *budget, st_holding *holding, st_message *offer, st_error *error);

/* Writes the snapshot staged in a slot, if it fits. Thin out afterwards. */
bool st_budget_store_snapshot(st_budget *budget, st_holding *holding, int slot, uint64_t frame_offset,
                              st_error *error);
void st_budget_thin_out(st_budget *budget, st_holding *holding);

void st_budget_free(st_budget *budget);

#endif
