/* What the host and the digest kernel share. */
#ifndef ST_DIGEST_LAUNCH_H
#define ST_DIGEST_LAUNCH_H

#include <stdint.h>

/* A block hashes one leaf of one tensor. The tensors are passed by value, since a table in memory would
 * cost a copy for each launch, and there are two kernels because large arguments launch slowly. */
#define ST_DIGEST_FEW_KERNEL "steptrace_digest_few"
#define ST_DIGEST_MANY_KERNEL "steptrace_digest_many"

enum {
    ST_DIGEST_THREADS = 256,
    ST_DIGEST_FEW = 8,
    ST_DIGEST_MANY = 256,
    ST_DIGEST_LOOPS = 5,
};

/* An st_walk of at least one byte. Addresses are the device's, at any alignment. */
typedef struct {
    uint64_t data;
    uint64_t copy;       /* takes the bytes in the stored order, unless it is 0; aligned to 16 */
    uint64_t size;       /* in bytes */
    uint32_t first_leaf; /* the block that hashes its first leaf; these rise from 0 */
    uint8_t number;      /* an st_number */
    uint8_t item_size;   /* 1, 2, 4, 8 or 16 */
    uint16_t loops;
    int64_t counts[ST_DIGEST_LOOPS];
    int64_t strides[ST_DIGEST_LOOPS]; /* in bytes */
} st_digest_tensor;

/* An st_leaf, and the leaf's first bytes, which are all of a scalar. */
typedef struct {
    uint64_t hash;
    double squares, peak;
    uint32_t nans, positive_infinities, negative_infinities, first_bad;
    uint64_t head;
} st_digest_result;

/* The kernels' one argument. `results` has a row for each block, in host memory, aligned to 16. */
#define ST_DIGEST_ARGUMENT(capacity) \
    struct { \
        uint64_t results; \
        uint64_t count; \
        st_digest_tensor tensors[capacity]; \
    }
typedef ST_DIGEST_ARGUMENT(ST_DIGEST_FEW) st_digest_few;
typedef ST_DIGEST_ARGUMENT(ST_DIGEST_MANY) st_digest_many;

#endif
