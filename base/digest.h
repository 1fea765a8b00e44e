/* The digest, and the statistics gathered in the same pass. docs/format.md has the definition. */
#ifndef ST_DIGEST_H
#define ST_DIGEST_H

#include "base/tensor.h"

#include <string.h>

typedef struct {
    uint64_t high, low;
} st_digest;

typedef struct {
    st_digest digest;
    double norm, peak; /* over the finite numbers */
    uint64_t nans, positive_infinities, negative_infinities;
    uint64_t first_bad; /* the first non-finite element, in the stored order */
} st_summary;

typedef void st_parallel_function(void (*work)(void *), void *argument, unsigned threads, unsigned flags);

/* This thread's large tensors are then shared among `threads` threads. The results do not depend on it. */
void st_digest_use_threads(st_parallel_function *parallel, unsigned threads);

/* The same for every thread that has none of those. These may take long to start, so they get only tensors of
 * some megabytes. */
void st_digest_use_spare_threads(st_parallel_function *parallel, unsigned threads);

/* Also writes the tensor's bytes, in the stored order, to `copy` unless that is NULL. */
st_summary st_summarise(const st_tensor *tensor, st_number number, void *copy);

/* The same for a tensor of `size` bytes whose leaves were made elsewhere: st_leaf rows, `stride` bytes apart.
 */
st_summary st_summarise_leaves(const void *leaves, size_t stride, size_t size, size_t item_size);

st_digest st_digest_bytes(const void *bytes, size_t size);

/* A quick hash for tables in memory and for frames. */
uint64_t st_hash(const void *bytes, size_t size, uint64_t seed);

static inline uint64_t st_hash_text(const char *text, uint64_t seed)
{
    return st_hash(text, strlen(text), seed);
}

static inline bool st_digest_equal(st_digest a, st_digest b)
{
    return a.high == b.high && a.low == b.low;
}

static inline uint64_t st_non_finite(const st_summary *summary)
{
    return summary->nans + summary->positive_infinities + summary->negative_infinities;
}

#endif
