#include "base/tensor.h"

#include <stdlib.h>
#include <string.h>

static int64_t stride_of(const st_tensor *tensor, size_t dimension)
{
    return tensor->layout[tensor->dimensions + dimension];
}

static int64_t sort_key(const st_tensor *tensor, size_t dimension)
{
    return stride_of(tensor, dimension) ? llabs(stride_of(tensor, dimension)) : INT64_MAX;
}

/* Lists the dimensions longer than one, outermost first. */
static size_t stored_order(const st_tensor *tensor, size_t *order)
{
    size_t count = 0;
    for (size_t dimension = 0; dimension < tensor->dimensions; dimension++) {
        if (tensor->layout[dimension] <= 1)
            continue;
        size_t at = count++;
        for (; at > 0 && sort_key(tensor, order[at - 1]) < sort_key(tensor, dimension); at--)
            order[at] = order[at - 1];
        order[at] = dimension;
    }
    return count;
}

uint64_t st_tensor_count(const st_tensor *tensor)
{
    uint64_t count = 1;
    for (size_t i = 0; i < tensor->dimensions; i++)
        count *= (uint64_t)tensor->layout[i];
    return count;
}

uint64_t st_tensor_extent(const st_tensor *tensor)
{
    if (st_tensor_count(tensor) == 0)
        return 0;
    uint64_t last = 0;
    for (size_t i = 0; i < tensor->dimensions; i++)
        last += (uint64_t)(tensor->layout[i] - 1) * (uint64_t)llabs(stride_of(tensor, i));
    return (last + 1) * tensor->item_size;
}

void st_tensor_coordinates(const st_tensor *tensor, uint64_t position, int64_t *coordinates)
{
    size_t order[STEPTRACE_MAX_DIMENSIONS];
    memset(coordinates, 0, tensor->dimensions * sizeof *coordinates);
    for (size_t i = stored_order(tensor, order); i-- > 0;) {
        uint64_t length = (uint64_t)tensor->layout[order[i]];
        coordinates[order[i]] = (int64_t)(position % length);
        position /= length;
    }
}

void *st_tensor_at(const st_tensor *tensor, const int64_t *coordinates)
{
    int64_t offset = 0;
    for (size_t i = 0; i < tensor->dimensions; i++)
        offset += coordinates[i] * stride_of(tensor, i);
    return (char *)tensor->data + offset * (int64_t)tensor->item_size;
}

bool st_tensor_same_shape(const st_tensor *a, const st_tensor *b)
{
    return a->dimensions == b->dimensions &&
           (a->dimensions == 0 || memcmp(a->layout, b->layout, a->dimensions * sizeof *a->layout) == 0);
}

bool st_tensor_same_order(const st_tensor *a, const st_tensor *b)
{
    size_t first[STEPTRACE_MAX_DIMENSIONS];
    size_t second[STEPTRACE_MAX_DIMENSIONS];
    size_t count = stored_order(a, first);
    return count == stored_order(b, second) && memcmp(first, second, count * sizeof *first) == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves the tensor
bool st_tensor_each_piece(const st_tensor *tensor, st_piece_visitor *visit, void *context)
{
    size_t order[STEPTRACE_MAX_DIMENSIONS];
    uint64_t size = st_tensor_size(tensor);
    if ((size <= ST_PIECE_SIZE && st_tensor_extent(tensor) <= ST_PIECE_SIZE) || !stored_order(tensor, order))
        return size == 0 || visit(tensor, context);
    int64_t layout[2 * STEPTRACE_MAX_DIMENSIONS];
    memcpy(layout, tensor->layout, 2 * tensor->dimensions * sizeof *layout);
    st_tensor half = {tensor->data, tensor->item_size, tensor->dimensions, layout};
    int64_t *length = &layout[order[0]];
    *length /= 2;
    if (!st_tensor_each_piece(&half, visit, context))
        return false;
    half.data = (char *)half.data + *length * stride_of(tensor, order[0]) * (int64_t)tensor->item_size;
    *length = tensor->layout[order[0]] - *length;
    return st_tensor_each_piece(&half, visit, context);
}

void st_walk_init(st_walk *walk, const st_tensor *tensor)
{
    size_t order[STEPTRACE_MAX_DIMENSIONS];
    size_t count = stored_order(tensor, order);
    walk->data = tensor->data;
    walk->item_size = tensor->item_size;
    walk->size = st_tensor_size(tensor);
    walk->loops = 1;
    walk->counts[0] = 1;
    walk->strides[0] = (int64_t)tensor->item_size;
    for (size_t i = 0; i < count; i++) {
        int64_t length = tensor->layout[order[i]];
        int64_t stride = stride_of(tensor, order[i]) * (int64_t)tensor->item_size;
        if (i > 0 && walk->strides[walk->loops - 1] != stride * length)
            walk->counts[walk->loops++] = 1;
        walk->counts[walk->loops - 1] *= length;
        walk->strides[walk->loops - 1] = stride;
    }
}

bool st_walk_is_dense(const st_walk *walk)
{
    return walk->loops == 1 && walk->strides[0] == (int64_t)walk->item_size;
}

/* The address of an element, and how many elements follow it in the innermost loop. */
static char *locate(const st_walk *walk, size_t position, size_t *run)
{
    size_t inner = (size_t)walk->counts[walk->loops - 1];
    char *at = walk->data;
    *run = inner - position % inner;
    for (size_t i = walk->loops; i-- > 0;) {
        at += (int64_t)(position % (size_t)walk->counts[i]) * walk->strides[i];
        position /= (size_t)walk->counts[i];
    }
    return at;
}

static void copy_run(char *to, int64_t to_stride, const char *from, int64_t from_stride, size_t count,
                     size_t item_size)
{
    if (to_stride == (int64_t)item_size && from_stride == to_stride) {
        memcpy(to, from, count * item_size);
        return;
    }
    for (; count > 0; count--, to += to_stride, from += from_stride) {
        if (item_size == 4)
            memcpy(to, from, 4); /* inlined, as its size is known */
        else
            memcpy(to, from, item_size);
    }
}

static void transfer(const st_walk *walk, size_t start, size_t size, char *packed, bool gather)
{
    int64_t stride = walk->strides[walk->loops - 1];
    int64_t item = (int64_t)walk->item_size;
    size_t end = (start + size) / walk->item_size;
    for (size_t position = start / walk->item_size, run = 0; position < end; position += run) {
        char *at = locate(walk, position, &run);
        run = run < end - position ? run : end - position;
        if (gather)
            copy_run(packed, item, at, stride, run, walk->item_size);
        else
            copy_run(at, stride, packed, item, run, walk->item_size);
        packed += run * walk->item_size;
    }
}

void st_walk_gather(const st_walk *walk, size_t start, size_t size, void *to)
{
    transfer(walk, start, size, to, true);
}

void st_walk_scatter(const st_walk *walk, const void *from)
{
    transfer(walk, 0, walk->size, (char *)from, false);
}
