/* XXH3-64 of a whole number of 1 KiB blocks, which takes only its path for long inputs.
 *
 * A block's eight sums do not depend on the accumulators, so warps work them out in any order, and only
 * the scrambles between blocks are serial. Lane l holds the chunks at 16 l and 512 + 16 l of a block:
 * words 2 (l % 4) and the next, of stripes l / 4 and l / 4 + 8. */
#ifndef ST_DIGEST_HASH_CUH
#define ST_DIGEST_HASH_CUH

#include "device/digest_read.cuh"

constexpr unsigned STRIPE_WORDS = 8;
typedef uint64_t block_sums[STRIPE_WORDS];

/* XXH3's constants. xxhash.h declares its secret in a way that device code cannot use. */
constexpr uint64_t SECRET[24] = {
    0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072, 0x78e5c0cc4ee679cb,
    0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0, 0xcb00c391bb52283c, 0xa32e531b8b65d088,
    0x4ef90da297486471, 0xd8acdea946ef1938, 0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a,
    0x647378d9c97e9fc8, 0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
    0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af,
};
static __device__ const uint64_t first_accumulators[STRIPE_WORDS] = {
    0x00000000c2b2ae3d, 0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9,
    0x85ebca77c2b2ae63, 0x0000000085ebca77, 0x27d4eb2f165667c5, 0x000000009e3779b1,
};
constexpr uint64_t SCRAMBLE_PRIME = 0x9e3779b1;
constexpr uint64_t LENGTH_PRIME = 0x9e3779b185ebca87;
constexpr uint64_t AVALANCHE_PRIME = 0x165667919e3779f9;

/* The secret's words from a byte offset on. */
template <unsigned count> struct key_table {
    uint64_t words[count];
};

template <unsigned count> constexpr key_table<count> keys_from(unsigned offset)
{
    key_table<count> table = {};
    for (unsigned at = 0; at < 8 * count; at++, offset++)
        table.words[at / 8] |= (SECRET[offset / 8] >> offset % 8 * 8 & 0xff) << at % 8 * 8;
    return table;
}

/* In global memory, since constant memory would serve the lanes' different words one by one. */
static __device__ const auto stripe_keys = keys_from<15 + STRIPE_WORDS>(0);
static __device__ const auto last_stripe_keys = keys_from<STRIPE_WORDS>(121);
static __device__ const auto scramble_keys = keys_from<STRIPE_WORDS>(128);
static __device__ const auto merge_keys = keys_from<STRIPE_WORDS>(11);

/* For a lane's two chunks. `last` stands for `second` in the leaf's last block. */
struct lane_keys {
    chunk first, second, last;
};

ST_DEVICE lane_keys load_keys(unsigned lane)
{
    unsigned stripe = lane / 4;
    unsigned word = lane % 4 * 2;
    const uint64_t *first = stripe_keys.words + stripe + word;
    const uint64_t *last = stripe == 7 ? last_stripe_keys.words + word : first + 8;
    return {{first[0], first[1]}, {first[8], first[9]}, {last[0], last[1]}};
}

ST_DEVICE uint64_t multiply_halves(uint64_t word)
{
    return (uint64_t)(uint32_t)word * (uint32_t)(word >> 32);
}

/* The whole warp calls this. */
ST_DEVICE void sum_block(block_sums &sums, chunk first, chunk second, const lane_keys &keys, bool last)
{
    unsigned lane = threadIdx.x % WARP_SIZE;
    uint64_t even = multiply_halves(first.x ^ keys.first.x) + first.y;
    uint64_t odd = multiply_halves(first.y ^ keys.first.y) + first.x;
    even += multiply_halves(second.x ^ (last ? keys.last.x : keys.second.x)) + second.y;
    odd += multiply_halves(second.y ^ (last ? keys.last.y : keys.second.y)) + second.x;
    /* Each lane keeps one sum and trades the other, which halves the shuffles. */
    bool keeps_odd = lane & 4;
    uint64_t sum = (keeps_odd ? odd : even) + __shfl_xor_sync(WHOLE_WARP, keeps_odd ? even : odd, 4);
    sum += __shfl_xor_sync(WHOLE_WARP, sum, 8);
    sum += __shfl_xor_sync(WHOLE_WARP, sum, 16);
    if (lane < STRIPE_WORDS)
        sums[lane % 4 * 2 + keeps_odd] = sum;
}

/* The whole warp calls this, and every lane gets the hash. */
ST_DEVICE uint64_t finish_hash(const block_sums *sums, unsigned blocks)
{
    unsigned word = threadIdx.x % STRIPE_WORDS;
    uint64_t scramble_key = scramble_keys.words[word];
    uint64_t merge_key = merge_keys.words[word];
    uint64_t accumulator = first_accumulators[word] + sums[0][word];
#pragma unroll 9
    for (unsigned block = 1; block < blocks; block++)
        accumulator = (accumulator ^ accumulator >> 47 ^ scramble_key) * SCRAMBLE_PRIME + sums[block][word];

    uint64_t own = accumulator ^ merge_key;
    uint64_t other = __shfl_xor_sync(WHOLE_WARP, own, 1);
    uint64_t hash = own * other ^ __umul64hi(own, other);
    hash += __shfl_xor_sync(WHOLE_WARP, hash, 2);
    hash += __shfl_xor_sync(WHOLE_WARP, hash, 4);
    hash += blocks * ST_LEAF_BLOCK * LENGTH_PRIME;
    hash = (hash ^ hash >> 37) * AVALANCHE_PRIME;
    return hash ^ hash >> 32;
}

#endif
