/* A leaf's bytes in the stored order, sixteen at a time. No byte outside the elements is read. */
#ifndef ST_DIGEST_READ_CUH
#define ST_DIGEST_READ_CUH

#include "base/leaf.h"
#include "device/digest_launch.h"

/* A call that stayed a call would move the caller's registers to the stack. */
#define ST_DEVICE static __device__ __forceinline__

typedef ulonglong2 chunk;

constexpr unsigned CHUNK_SIZE = sizeof(chunk);
constexpr unsigned WARP_SIZE = 32;
constexpr unsigned WHOLE_WARP = 0xffffffff;

struct leaf_view {
    const st_digest_tensor &tensor;
    uint64_t start;  /* in the tensor's stored bytes */
    unsigned size;   /* in bytes */
    unsigned blocks; /* of ST_LEAF_BLOCK bytes, with the padding */
};

/* An element, and how many are left in the innermost loop, itself included. */
struct cursor {
    uint64_t address, run;
};

ST_DEVICE leaf_view view_leaf(const st_digest_tensor &tensor, unsigned index)
{
    uint64_t start = (uint64_t)index * ST_LEAF_SIZE;
    unsigned size = tensor.size - start < ST_LEAF_SIZE ? tensor.size - start : (unsigned)ST_LEAF_SIZE;
    return {tensor, start, size, (size + ST_LEAF_BLOCK - 1) / ST_LEAF_BLOCK};
}

ST_DEVICE bool is_whole_chunks(const leaf_view &leaf)
{
    const st_digest_tensor &tensor = leaf.tensor;
    return tensor.loops == 1 && tensor.strides[0] == tensor.item_size &&
           (tensor.data | leaf.size) % CHUNK_SIZE == 0;
}

/* How many bytes of the chunk at `offset` are not padding. */
ST_DEVICE unsigned bytes_at(const leaf_view &leaf, unsigned offset)
{
    return offset < leaf.size ? min(leaf.size - offset, CHUNK_SIZE) : 0;
}

/* The chunk's bytes from `at` to the end of their word. */
ST_DEVICE uint64_t bits_at(chunk bytes, unsigned at)
{
    return (at < 8 ? bytes.x : bytes.y) >> at % 8 * 8;
}

/* Addresses are unsigned, so a negative stride wraps to the right place. */
ST_DEVICE cursor locate(const st_digest_tensor &tensor, uint64_t position)
{
    uint64_t address = tensor.data;
    uint64_t run = 0;
#pragma unroll 1
    for (unsigned i = tensor.loops; i-- > 0;) {
        uint64_t count = tensor.counts[i];
        uint64_t outer = i ? position / count : 0;
        uint64_t index = position - outer * count;
        address += index * tensor.strides[i];
        run = run ? run : count - index;
        position = outer;
    }
    return {address, run};
}

ST_DEVICE uint64_t load_bits(uint64_t address, unsigned width)
{
    if (width == 4)
        return __ldg((const uint32_t *)address);
    if (width == 2)
        return __ldg((const uint16_t *)address);
    if (width == 1)
        return __ldg((const uint8_t *)address);
    return __ldg((const uint64_t *)address);
}

/* Fills `to` from byte `at` with one element, by the widest loads that its address allows. */
ST_DEVICE void load_element(chunk &to, unsigned at, uint64_t address, unsigned item_size)
{
    unsigned limits = (unsigned)address | item_size | 8;
    unsigned width = limits & -limits;
#pragma unroll 1
    for (unsigned end = at + item_size; at < end; at += width, address += width) {
        uint64_t bits = load_bits(address, width) << at % 8 * 8;
        to.x |= at < 8 ? bits : 0;
        to.y |= at < 8 ? 0 : bits;
    }
}

/* Takes any walk at any alignment. Padding reads as zeros. */
ST_DEVICE chunk gather_chunk(const leaf_view &leaf, unsigned offset)
{
    const st_digest_tensor &tensor = leaf.tensor;
    unsigned size = bytes_at(leaf, offset);
    unsigned item_size = tensor.item_size;
    int64_t stride = tensor.strides[tensor.loops - 1];
    uint64_t position = (leaf.start + offset) >> (__ffs(item_size) - 1);
    chunk bytes = {0, 0};
    cursor next = {0, 0};
#pragma unroll 1
    for (unsigned at = 0; at < size; at += item_size, position++) {
        if (next.run == 0)
            next = locate(tensor, position);
        uint64_t adjacent = stride == item_size ? next.run * item_size : item_size;
        if (at == 0 && adjacent >= CHUNK_SIZE && next.address % CHUNK_SIZE == 0)
            return __ldg((const chunk *)next.address);
        load_element(bytes, at, next.address, item_size);
        next = {next.address + stride, next.run - 1};
    }
    return bytes;
}

/* Streaming, since the job does not read the copy and its own tensors should keep the cache. */
ST_DEVICE void copy_whole_chunk(const leaf_view &leaf, unsigned offset, chunk bytes)
{
    __stcs((chunk *)(leaf.tensor.copy + leaf.start + offset), bytes);
}

ST_DEVICE void copy_chunk(const leaf_view &leaf, unsigned offset, chunk bytes)
{
    unsigned size = bytes_at(leaf, offset);
    if (size == CHUNK_SIZE)
        return copy_whole_chunk(leaf, offset, bytes);
#pragma unroll 1
    for (unsigned at = 0; at < size; at++)
        __stcs((uint8_t *)(leaf.tensor.copy + leaf.start + offset + at), (uint8_t)bits_at(bytes, at));
}

#endif
