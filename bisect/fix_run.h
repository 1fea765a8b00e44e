/* One run of the job while a fix is tried, and what can be read from it. */
#ifndef ST_FIX_RUN_H
#define ST_FIX_RUN_H

#include "bisect/fix.h"
#include "replay/trial.h"

/* The recorded failure. */
typedef struct {
    st_trace *trace;
    st_request request;                    /* its steps, and the rank to look at first */
    st_symptom symptom;                    /* borrowed */
    bool has_stuck_scaler, has_non_finite; /* in those steps */
    ST_ARRAY(st_log) records; /* of each rank, from a little before the snapshot to the last step */
    const st_log *events;     /* that bisect stored of the request's rank, or NULL */
} st_case;

/* What is taken from the recording, besides the generators' states. Each could hide a fix. */
typedef struct {
    bool state; /* weights, buffers and moments, once, unless they never changed */
    bool data;  /* batches, model arguments, variables and hyperparameters */
    bool jump;  /* needs both */
} st_given;

typedef struct {
    st_given given;
    st_plan plan;
    st_trial trial;
    bool refused_state; /* restoring it failed */
    st_fate fate;       /* ST_UNTOLD if it stopped short without failing */
    st_symptom symptom; /* of a failure */
} st_fix_run;

/* Free the run even if this fails. */
bool st_fix_run_make(st_fix_run *run, const st_case *recorded, st_given given, st_error *error);
void st_fix_run_free(st_fix_run *run);

/* Sets the fate and the symptom. */
void st_fix_run_judge(st_fix_run *run, const st_case *recorded);

/* The first loss, or state after an update, that is not finite from step `first` on. `launch` has step 0. */
const st_entry *st_find_non_finite(const st_log *log, int64_t first, const st_log *launch);

/* Whether every rank was given its snapshot, and whether each recorded weight then had a place. */
bool st_was_restored(const st_fix_run *run);
bool st_state_fits(const st_fix_run *run);

/* Whether values of this role differed from the recording's at the end of a step. */
bool st_differs_after(const st_fix_run *run, const st_case *recorded, uint16_t role, int64_t step);

typedef enum {
    ST_SAME_DATA,
    ST_AMENDED_DATA, /* the batches differ in part, so the job was at the recorded samples */
    ST_OTHER_DATA
} st_data_match;

st_data_match st_match_data(const st_fix_run *run, const st_case *recorded);

/* Whether two runs had the same batches in the first step. */
bool st_data_repeats(const st_fix_run *a, const st_fix_run *b, int64_t step);

/* Its kind is NULL if nothing differs. */
st_finding st_first_difference(const st_fix_run *run, const st_case *recorded);

#endif
