/* One rank's directory: its segments of records, and its snapshots. */
#ifndef ST_RANK_H
#define ST_RANK_H

#include "store/file.h"

/* In a rank's directory, written by the watchdog. */
#define ST_STACKS_FILE "stacks.h5"
#define ST_ENDED_FILE "ended.h5"

/* An empty file in the trace's own directory, which recorders touch while their ranks make progress. */
#define ST_PROGRESS_FILE "progress"

/* An empty file in an attempt's directory, which tells other nodes the step of a rank's first anomaly. In a
 * trace with nodes' directories it is in one beside those. */
#define ST_ANOMALY_FILE "anomaly-%" PRId64
#define ST_ANOMALIES_DIRECTORY "anomalies"

typedef ST_ARRAY(int64_t) st_numbers;

/* What the disk budget has left of a segment. */
typedef enum {
    ST_KEPT_ALL,
    ST_KEPT_DIGESTS,
    ST_KEPT_NOTHING /* but what the collectives after it are matched by */
} st_kept;

typedef struct {
    int64_t sequence, first_step;
    bool is_spool; /* not yet turned into HDF5 */
    st_kept kept;
    int64_t absorbed; /* how many later sequences it stands for too */
} st_segment;

typedef struct {
    int64_t attempt, number;       /* as its directory is named */
    const char *node;              /* the directory of the trace that holds that one, or NULL */
    ST_ARRAY(st_segment) segments; /* both in order */
    st_numbers snapshots;
} st_rank;

/* The numbers of a directory's entries that are spelled exactly as `format` spells them, in order. */
bool st_list_numbered(const char *directory, const char *format, st_numbers *numbers);
bool st_numbers_contain(const st_numbers *numbers, int64_t number);

bool st_parse_segment(const char *name, st_segment *segment);

/* Lists the files of the rank whose attempt and number are set. Other files are ignored. */
bool st_rank_list(const st_store *store, st_rank *rank, st_error *error);
void st_rank_free(st_rank *rank);

static inline bool st_rank_has_snapshot(const st_rank *rank, int64_t step)
{
    return st_numbers_contain(&rank->snapshots, step);
}

/* Names are relative to the trace. An empty `file` gives the rank's directory. */
void st_rank_file_name(st_path name, const st_rank *rank, const char *file);
void st_segment_name(st_path name, const st_rank *rank, st_segment segment);
void st_snapshot_name(st_path name, const st_rank *rank, int64_t step);

/* False if the segment before the one at `index` is missing. */
bool st_segment_follows_on(const st_store *store, const st_rank *rank, size_t index, st_error *error);

/* The first of these steps of which the rank has less than `least`, or -1. */
int64_t st_rank_first_lacking(const st_rank *rank, int64_t first, int64_t last, st_kept least);

/* What is left of a dropped segment. Any other reads as empty. */
bool st_dropped_read(st_store *store, const st_rank *rank, st_segment segment, st_log *log, st_error *error);

/* A dropped segment reads as empty. So does one that gave way since the rank was listed, which is then marked
 * as dropped in that list. */
bool st_segment_read(st_store *store, const st_rank *rank, st_segment segment, st_log *log, st_error *error);
bool st_snapshot_read(st_store *store, const st_rank *rank, int64_t step, st_log *log, st_error *error);

/* Leaves the log empty if the rank has no such file. */
bool st_rank_file_read(st_store *store, const st_rank *rank, const char *file, st_log *log, st_error *error);
bool st_rank_file_replace(const st_store *store, const st_rank *rank, const char *file, const st_log *log,
                          st_error *error);

/* Turns a spool that is no longer written to into HDF5. */
bool st_segment_finish(st_store *store, const st_rank *rank, st_segment segment, st_error *error);

#endif
