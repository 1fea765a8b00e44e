/* Where two paths through the job's code part: those of two ranks, or of two steps. */
#ifndef ST_FORKS_H
#define ST_FORKS_H

#include "bisect/flow.h"
#include "bisect/verdict.h"

typedef struct {
    const st_log *log;
    ST_ARRAY(const st_entry *) lines;
} st_path_taken;

/* The trail between two entries, either of which may be NULL. The caller frees its lines. */
st_path_taken st_path_between(const st_log *log, const st_entry *from, const st_entry *to);

/* Positions in each of the two paths. */
typedef struct {
    size_t branch[2]; /* the line that decided, or ST_NONE */
    size_t first[2];  /* of the lines that only this path runs */
    size_t end[2];
    bool rejoins;
} st_fork;

typedef ST_ARRAY(st_fork) st_forks;

st_forks st_find_forks(const st_path_taken *paths);

/* The fork that leads to where the paths end, or NULL. */
const st_fork *st_last_fork(const st_forks *forks, const st_path_taken *paths);

/* Places a finding at the first path's branch, and says what each side found there. */
void st_describe_fork(st_finding *finding, const st_fork *fork, const st_path_taken *paths,
                      const char *const *names);

static inline int32_t st_line_depth(const st_entry *line)
{
    return line->micro_batch;
}

#endif
