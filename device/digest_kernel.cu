/* The digest on the device: a thread block hashes, measures and copies one leaf. base/leaf.c is its twin.
 *
 * Warp w takes the leaf's 1 KiB blocks w, w + 8 and so on. The tests also compile this file for the host,
 * so it uses only what tests/c/lanes.h provides. */
#include "device/digest_hash.cuh"
#include "device/digest_measure.cuh"

constexpr unsigned WARPS = ST_DIGEST_THREADS / WARP_SIZE;
constexpr unsigned LEAF_BLOCKS = ST_LEAF_SIZE / ST_LEAF_BLOCK;
constexpr unsigned ROUNDS = LEAF_BLOCKS / WARPS;

/* What the warps leave for the first one to finish. */
struct leaf_parts {
    block_sums sums[LEAF_BLOCKS];
    tally tallies[WARPS];
    uint64_t head;
};

typedef chunk thread_chunks[ROUNDS][2];

ST_DEVICE unsigned block_of(unsigned round)
{
    return round * WARPS + threadIdx.x / WARP_SIZE;
}

ST_DEVICE unsigned offset_of(unsigned round, unsigned half)
{
    return block_of(round) * ST_LEAF_BLOCK + (half * WARP_SIZE + threadIdx.x % WARP_SIZE) * CHUNK_SIZE;
}

/* Every load is in flight before the first is used, which is what fills the memory bus. */
template <bool whole> ST_DEVICE void load_all(thread_chunks &chunks, const leaf_view &leaf)
{
    const chunk *own = (const chunk *)(leaf.tensor.data + leaf.start + offset_of(0, 0));
#pragma unroll
    for (unsigned i = 0; i < 2 * ROUNDS; i++) {
        unsigned ahead = i / 2 * WARPS * ST_LEAF_BLOCK + i % 2 * WARP_SIZE * CHUNK_SIZE;
        bool inside = whole || offset_of(0, 0) + ahead < leaf.size;
        chunks[i / 2][i % 2] = inside ? __ldg(own + ahead / CHUNK_SIZE) : chunk{0, 0};
    }
}

ST_DEVICE void copy_all(const thread_chunks &chunks, const leaf_view &leaf)
{
#pragma unroll
    for (unsigned i = 0; i < 2 * ROUNDS; i++)
        if (offset_of(i / 2, i % 2) < leaf.size)
            copy_whole_chunk(leaf, offset_of(i / 2, i % 2), chunks[i / 2][i % 2]);
}

/* Padding is zero in these formats, so it may be added. */
template <st_number number>
ST_DEVICE bool measure_all(tally &sums, const thread_chunks &chunks, const leaf_view &leaf)
{
    quick_sums quick = {};
#pragma unroll
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (block_of(round) >= leaf.blocks)
            break;
        add_word<number>(quick, chunks[round][0].x);
        add_word<number>(quick, chunks[round][0].y);
        add_word<number>(quick, chunks[round][1].x);
        add_word<number>(quick, chunks[round][1].y);
    }
    return settle<number>(sums, quick);
}

/* Does the warp's share of the leaf. False, for the whole warp, if that needs digest_generally. */
ST_DEVICE bool digest_quickly(leaf_parts &parts, tally &sums, const leaf_view &leaf, const lane_keys &keys)
{
    unsigned number = leaf.tensor.number;
    bool has_path = number == ST_F32 || number == ST_BF16 || number == ST_F16 || number == ST_OPAQUE;
    if (!has_path || !is_whole_chunks(leaf))
        return false;
    thread_chunks chunks;
    /* Besides sparing whole leaves the bounds checks, this branch keeps the assembler from moving the
     * later loads down among the sums. */
    if (leaf.size == ST_LEAF_SIZE)
        load_all<true>(chunks, leaf);
    else
        load_all<false>(chunks, leaf);
        /* Sums beyond the last block go unused. Skipping them would keep the rounds from overlapping. */
#pragma unroll
    for (unsigned round = 0; round < ROUNDS; round++)
        sum_block(parts.sums[block_of(round)], chunks[round][0], chunks[round][1], keys,
                  block_of(round) == leaf.blocks - 1);
    if (threadIdx.x == 0)
        parts.head = chunks[0][0].x;
    if (leaf.tensor.copy)
        copy_all(chunks, leaf);
    bool finite = true;
    if (number == ST_F32)
        finite = measure_all<ST_F32>(sums, chunks, leaf);
    else if (number == ST_BF16)
        finite = measure_all<ST_BF16>(sums, chunks, leaf);
    else if (number == ST_F16)
        finite = measure_all<ST_F16>(sums, chunks, leaf);
    return __all_sync(WHOLE_WARP, finite);
}

/* Does the warp's share of any leaf, over whatever digest_quickly left. */
ST_DEVICE tally digest_generally(leaf_parts &parts, const leaf_view &leaf, const lane_keys &keys)
{
    tally sums = finite_tally(0, 0);
#pragma unroll 1
    for (unsigned round = 0; block_of(round) < leaf.blocks; round++) {
        chunk first = gather_chunk(leaf, offset_of(round, 0));
        chunk second = gather_chunk(leaf, offset_of(round, 1));
        sum_block(parts.sums[block_of(round)], first, second, keys, block_of(round) == leaf.blocks - 1);
        if (offset_of(round, 0) == 0)
            parts.head = first.x;
#pragma unroll 1
        for (unsigned half = 0; half < 2; half++) {
            chunk bytes = half ? second : first;
            if (leaf.tensor.copy)
                copy_chunk(leaf, offset_of(round, half), bytes);
            if (leaf.tensor.number != ST_OPAQUE)
                measure_each(sums, leaf, offset_of(round, half), bytes);
        }
    }
    return sums;
}

/* Each store to the row crosses the bus to the host, so there are only three. */
ST_DEVICE void write_row(st_digest_result *row, uint64_t hash, const tally &sums, uint64_t head)
{
    static_assert(sizeof *row == 3 * CHUNK_SIZE, "the stores below spell out st_digest_result");
    uint64_t first_bad = sums.first_bad < ST_LEAF_SIZE ? sums.first_bad : 0;
    chunk *to = (chunk *)row;
    __stwb(to, chunk{hash, (uint64_t)__double_as_longlong(sums.squares)});
    __stwb(to + 1, chunk{(uint64_t)__double_as_longlong(sums.peak),
                         sums.nans | (uint64_t)sums.positive_infinities << 32});
    __stwb(to + 2, chunk{sums.negative_infinities | first_bad << 32, head});
}

ST_DEVICE const st_digest_tensor &find_tensor(const st_digest_tensor *tensors, unsigned count, unsigned leaf)
{
    unsigned low = 0;
    for (unsigned high = count; high - low > 1;) {
        unsigned middle = (low + high) / 2;
        if (tensors[middle].first_leaf <= leaf)
            low = middle;
        else
            high = middle;
    }
    return tensors[low];
}

ST_DEVICE void digest_leaf(const st_digest_tensor *tensors, unsigned count, uint64_t results)
{
    __shared__ leaf_parts parts;
    unsigned lane = threadIdx.x % WARP_SIZE;
    unsigned warp = threadIdx.x / WARP_SIZE;
    lane_keys keys = load_keys(lane);
    const st_digest_tensor &tensor = find_tensor(tensors, count, blockIdx.x);
    leaf_view leaf = view_leaf(tensor, blockIdx.x - tensor.first_leaf);

    tally sums = finite_tally(0, 0);
    if (!digest_quickly(parts, sums, leaf, keys))
        sums = digest_generally(parts, leaf, keys);
    sums = sum_lanes<WARP_SIZE>(sums);
    if (lane == 0)
        parts.tallies[warp] = sums;
    __syncthreads();
    if (warp > 0)
        return;

    sums = sum_lanes<WARPS>(lane < WARPS ? parts.tallies[lane] : finite_tally(0, 0));
    uint64_t hash = finish_hash(parts.sums, leaf.blocks);
    if (lane == 0)
        write_row((st_digest_result *)results + blockIdx.x, hash, sums, parts.head);
}

/* Asking for only two blocks on a multiprocessor lets the compiler keep a thread's chunks in registers. */
#define ST_DIGEST_KERNEL extern "C" __global__ __launch_bounds__(ST_DIGEST_THREADS, 2)

ST_DIGEST_KERNEL void steptrace_digest_few(const __grid_constant__ st_digest_few batch)
{
    digest_leaf(batch.tensors, (unsigned)batch.count, batch.results);
}

ST_DIGEST_KERNEL void steptrace_digest_many(const __grid_constant__ st_digest_many batch)
{
    digest_leaf(batch.tensors, (unsigned)batch.count, batch.results);
}
