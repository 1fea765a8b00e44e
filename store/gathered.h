/* What `steptrace gather` adds to a trace: for a step, a file for each rank with its collectives, and files
 * with the bytes that several ranks received. */
#ifndef ST_GATHERED_H
#define ST_GATHERED_H

#include "store/trace.h"

typedef struct {
    int64_t rank;
    st_log log;        /* for its file, without the bytes of tensors; empty if it is to have none */
    st_log kept;       /* only blobs: the payloads that this rank handed over, for itself or for others */
    const char *bytes; /* of those */
} st_receipt;

/* Relative to the trace. */
void st_gathered_name(st_path name, const st_trace *trace, int64_t step, int64_t rank);

/* Leaves the log empty if that rank's step was not gathered. */
bool st_gathered_read(st_trace *trace, int64_t step, int64_t rank, st_log *log, st_error *error);

/* Adds the names of all such files, of every attempt. */
void st_gathered_list(const st_trace *trace, st_strings *names);

/* Makes the step's directory. The second removes it again if it has stayed empty. */
bool st_gathered_begin(const st_trace *trace, int64_t step, st_error *error);
void st_gathered_end(const st_trace *trace, int64_t step);

/* Bytes that the step's files hold already are not written again. Adds those that were to `size`. */
bool st_gathered_write(st_trace *trace, int64_t step, st_receipt *receipts, size_t count, uint64_t *size,
                       st_error *error);

#endif
