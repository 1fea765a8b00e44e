/* Strided tensors, and the order in which their bytes are digested and stored.
 *
 * That order is the order in memory: dimensions sorted by falling stride, gaps left out, and
 * broadcast dimensions first. So a transposed view is read at full speed and shares the digest of
 * its base, and a contiguous tensor is simply its bytes. */
#ifndef ST_TENSOR_H
#define ST_TENSOR_H

#include "base/number.h"
#include "steptrace.h"

typedef struct {
    void *data;
    size_t item_size;
    size_t dimensions;
    const int64_t *layout; /* the shape, then the strides in elements */
} st_tensor;

/* The loops that visit a tensor in order, outermost first, with adjacent ones merged. */
typedef struct {
    char *data;
    size_t item_size, size, loops;
    int64_t counts[STEPTRACE_MAX_DIMENSIONS];
    int64_t strides[STEPTRACE_MAX_DIMENSIONS]; /* in bytes */
} st_walk;

uint64_t st_tensor_count(const st_tensor *tensor);

static inline uint64_t st_tensor_size(const st_tensor *tensor)
{
    return st_tensor_count(tensor) * tensor->item_size;
}

/* Bytes from the first element to the end of the last. */
uint64_t st_tensor_extent(const st_tensor *tensor);

/* The coordinates of the element at `position` in the stored order. */
void st_tensor_coordinates(const st_tensor *tensor, uint64_t position, int64_t *coordinates);
void *st_tensor_at(const st_tensor *tensor, const int64_t *coordinates);

bool st_tensor_same_shape(const st_tensor *a, const st_tensor *b);
bool st_tensor_same_order(const st_tensor *a, const st_tensor *b);

/* Visits a tensor in the stored order, in pieces that neither hold nor span more than ST_PIECE_SIZE bytes.
 * Stops at the first visit that is false. */
enum {
    ST_PIECE_SIZE = 4 << 20
};
typedef bool st_piece_visitor(const st_tensor *piece, void *context);
bool st_tensor_each_piece(const st_tensor *tensor, st_piece_visitor *visit, void *context);

void st_walk_init(st_walk *walk, const st_tensor *tensor);
bool st_walk_is_dense(const st_walk *walk);

/* `start` and `size` are bytes of the stored order, in whole elements. */
void st_walk_gather(const st_walk *walk, size_t start, size_t size, void *to);
void st_walk_scatter(const st_walk *walk, const void *from);

#endif
