/* From a good and a bad commit to the one that changed the result, and where. */
#ifndef ST_COMMITS_H
#define ST_COMMITS_H

#include "nightly/ruling.h"

typedef struct {
    const char *good, *bad;
    st_recording_options options;
    const char *build, *links; /* or NULL */
    int64_t steps;             /* or 0 for all */
    st_replay_options replay;
} st_commits_order;

typedef struct {
    st_commit commit;
    char *subject;
    char *why; /* it was skipped, or NULL */
} st_named_commit;

typedef ST_ARRAY(st_named_commit) st_named_commits;

typedef struct {
    st_ruling ruling;
    st_commit good, bad;
    st_named_commits candidates; /* oldest first; for a finding, the one commit */
    st_named_commits skipped;
    int64_t runs;
} st_commits_result;

/* `result` starts zeroed. Free it even if this fails. */
bool st_search_commits(st_commits_result *result, const st_commits_order *order, st_error *error);
void st_commits_result_free(st_commits_result *result);

#endif
