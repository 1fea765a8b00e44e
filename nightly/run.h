/* One recorded run of the job, which is stopped as soon as it has shown how it stands to a reference. */
#ifndef ST_RUN_H
#define ST_RUN_H

#include "base/text.h"
#include "bisect/difference.h"
#include "capture/recorder/recording.h"
#include "nightly/git.h"

typedef struct {
    st_recording_options options;
    const st_checkout *checkout; /* where it runs */
    bool is_in_worktree;
    const char *name;    /* in messages, such as "the new run" */
    const char *path;    /* of its trace, or NULL for one that lasts as long as the run is kept */
    st_trace *reference; /* or NULL */
    int64_t steps;       /* that count, or 0 for all */
    bool should_end;     /* after those, so it is left to: a failure on its way out counts too */
    bool goes_on;        /* whatever it has shown, until it ends or has finished `goes_to` steps */
    int64_t goes_to;
    bool is_quiet;
} st_run_order;

typedef enum {
    ST_RUN_AGREES, /* or there is no reference */
    ST_RUN_PARTS,
    ST_RUN_FAILS, /* after a step or more, which agree; or it ends before the reference does */
    ST_RUN_NO_STEP,
    ST_RUN_OTHER_RANKS, /* than the reference has */
    ST_RUN_HAS_GAP,
    ST_RUN_CUT_OFF, /* by the limit */
} st_standing;

/* It refers to itself, so it is never copied. A zeroed one may be freed. */
typedef struct {
    st_standing standing;
    int64_t steps;    /* that count, are finished and agree */
    bool was_stopped; /* and not because it hung */
    st_trace trace;
    st_outcome outcome;
    st_difference difference;
    st_verdict verdict; /* of the records alone */
    st_strings output;  /* the last lines of a quiet run */
    st_checkout checkout;
    st_path directory; /* of its first rank */
    st_path scratch;
    st_short name;
} st_run;

/* A job that fails is no error. Free the run even if this fails. */
bool st_run_job(st_run *run, const st_run_order *order, st_error *error);
void st_run_free(st_run *run);

/* Why it neither agrees nor parts, as in "failed at step 3: ...". The caller frees it. */
char *st_describe_run_end(const st_run *run);

#endif
