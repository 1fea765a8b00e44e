/* One 64 KiB leaf of the digest, hashed and measured while it is in the cache. */
#ifndef ST_LEAF_H
#define ST_LEAF_H

#include "base/number.h"

#include <stdint.h>

enum {
    ST_LEAF_SIZE = 65536,
    ST_LEAF_BLOCK = 1024,
    ST_COPY_ALIGNMENT = 64
};

typedef struct {
    uint64_t hash;
    double squares, peak; /* over the finite numbers */
    uint32_t nans, positive_infinities, negative_infinities;
    uint32_t first_bad; /* byte offset of the first non-finite number */
} st_leaf;

/* The bytes are followed by zeros up to a multiple of ST_LEAF_BLOCK. leaf.c is compiled once for each
 * instruction set. */
typedef void st_leaf_function(const void *bytes, size_t size, st_number number, st_leaf *leaf);
st_leaf_function st_leaf_baseline, st_leaf_avx2, st_leaf_avx512;

/* The same for a full leaf, which it also copies to an address that is a multiple of ST_COPY_ALIGNMENT. */
typedef void st_copying_function(const void *bytes, void *copy, st_number number, st_leaf *leaf);
st_copying_function st_leaf_baseline_copying, st_leaf_avx2_copying, st_leaf_avx512_copying;

static inline size_t st_leaf_padded(size_t size)
{
    return (size + ST_LEAF_BLOCK - 1) / ST_LEAF_BLOCK * ST_LEAF_BLOCK;
}

#endif
