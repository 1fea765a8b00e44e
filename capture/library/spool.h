/* The files to which a rank appends its entries. Whatever was appended survives any kill; the
 * recorder turns each closed file into HDF5, and readers understand both. */
#ifndef ST_SPOOL_H
#define ST_SPOOL_H

#include "base/log.h"

typedef struct {
    int directory; /* locked while the rank lives; -1 in a replay, which has one file */
    int file;
    int64_t attempt, rank, sequence, opened_at;
    char writer[64];
    uint64_t size, total_size;
    st_map stored; /* digests whose bytes are in this file already */
} st_spool;

/* Takes the first attempt in which this rank is free, from torchrun's count of restarts on. All of these
 * are false with errno set. */
bool st_spool_claim(st_spool *spool, const char *trace, int64_t rank);
bool st_spool_open_single(st_spool *spool, const char *path);
bool st_spool_start_file(st_spool *spool, int64_t step);
bool st_spool_append(st_spool *spool, const st_log *log);

bool st_spool_holds(const st_spool *spool, st_digest digest);
void st_spool_close(st_spool *spool);

/* Whether a file may grow to `size` without the kernel sending SIGXFSZ. */
bool st_within_file_limit(uint64_t size);

#endif
