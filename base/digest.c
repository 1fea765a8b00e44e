#include "base/digest.h"

#include "base/leaf.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "leaf hashes and frames are little-endian");

enum {
    BATCH_LEAVES = 512, /* bounds the stack, so that no size of tensor needs the heap */
    LEAVES_PER_CLAIM = 8,
    LEAVES_PER_SPARE_THREAD = 32,
};

/* Another thread would get a second OpenMP team, which competes with the job's. */
static _Thread_local st_parallel_function *run_parallel;
static _Thread_local unsigned thread_count;
static st_parallel_function *run_spare;
static unsigned spare_count;

typedef struct {
    const st_walk *walk;
    st_number number;
    char *copy;
    size_t first, count;
    atomic_size_t claimed;
    st_leaf leaves[BATCH_LEAVES];
} leaf_batch;

void st_digest_use_threads(st_parallel_function *parallel, unsigned threads)
{
    run_parallel = parallel;
    thread_count = threads;
}

void st_digest_use_spare_threads(st_parallel_function *parallel, unsigned threads)
{
    run_spare = parallel;
    spare_count = threads;
}

typedef struct {
    st_leaf_function *plain;
    st_copying_function *copying;
} leaf_functions;

static leaf_functions best_functions(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw"))
        return (leaf_functions){st_leaf_avx512, st_leaf_avx512_copying};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return (leaf_functions){st_leaf_avx2, st_leaf_avx2_copying};
#endif
    return (leaf_functions){st_leaf_baseline, st_leaf_baseline_copying};
}

static void process_leaf(leaf_batch *batch, size_t index)
{
    _Alignas(64) char packed[ST_LEAF_SIZE];
    const st_walk *walk = batch->walk;
    size_t start = (batch->first + index) * ST_LEAF_SIZE;
    size_t size = walk->size - start < ST_LEAF_SIZE ? walk->size - start : ST_LEAF_SIZE;
    size_t padded = st_leaf_padded(size);
    const char *bytes = packed;
    if (padded == size && st_walk_is_dense(walk)) {
        bytes = walk->data + start;
    } else {
        st_walk_gather(walk, start, size, packed);
        memset(packed + size, 0, padded - size);
    }
    if (batch->copy && size == ST_LEAF_SIZE && (uintptr_t)batch->copy % ST_COPY_ALIGNMENT == 0) {
        best_functions().copying(bytes, batch->copy + start, batch->number, &batch->leaves[index]);
        return;
    }
    best_functions().plain(bytes, size, batch->number, &batch->leaves[index]);
    if (batch->copy)
        memcpy(batch->copy + start, bytes, size);
}

static void process_leaves(void *argument)
{
    leaf_batch *batch = argument;
    size_t next;
    while ((next = atomic_fetch_add(&batch->claimed, LEAVES_PER_CLAIM)) < batch->count)
        for (size_t i = next; i < next + LEAVES_PER_CLAIM && i < batch->count; i++)
            process_leaf(batch, i);
}

static void process_batch(leaf_batch *batch)
{
    unsigned worthwhile = (unsigned)(batch->count / LEAVES_PER_SPARE_THREAD);
    atomic_init(&batch->claimed, 0);
    if (run_parallel && thread_count > 1 && batch->count >= 2 * LEAVES_PER_CLAIM)
        run_parallel(process_leaves, batch, thread_count, 0);
    else if (worthwhile > 1 && spare_count > 1)
        run_spare(process_leaves, batch, worthwhile < spare_count ? worthwhile : spare_count, 0);
    else
        process_leaves(batch);
}

typedef struct {
    XXH3_state_t state;
    st_summary summary; /* `norm` holds the sum of squares until the last leaf is in */
    size_t start, item_size;
} digest_root;

static void begin_root(digest_root *root, size_t size, size_t item_size)
{
    XXH3_INITSTATE(&root->state);
    XXH3_128bits_reset_withSeed(&root->state, size);
    root->summary = (st_summary){.norm = 0};
    root->start = 0;
    root->item_size = item_size;
}

static void add_leaf(digest_root *root, const st_leaf *leaf)
{
    st_summary *summary = &root->summary;
    if (st_non_finite(summary) == 0 && leaf->nans + leaf->positive_infinities + leaf->negative_infinities)
        summary->first_bad = (root->start + leaf->first_bad) / root->item_size;
    summary->norm += leaf->squares;
    summary->peak = fmax(summary->peak, leaf->peak);
    summary->nans += leaf->nans;
    summary->positive_infinities += leaf->positive_infinities;
    summary->negative_infinities += leaf->negative_infinities;
    XXH3_128bits_update(&root->state, &leaf->hash, sizeof leaf->hash);
    root->start += ST_LEAF_SIZE;
}

static st_summary end_root(digest_root *root)
{
    XXH128_hash_t hash = XXH3_128bits_digest(&root->state);
    root->summary.digest = (st_digest){hash.high64, hash.low64};
    root->summary.norm = sqrt(root->summary.norm);
    return root->summary;
}

st_summary st_summarise(const st_tensor *tensor, st_number number, void *copy)
{
    st_walk walk;
    st_walk_init(&walk, tensor);
    digest_root root;
    begin_root(&root, walk.size, walk.item_size);
    size_t total = (walk.size + ST_LEAF_SIZE - 1) / ST_LEAF_SIZE;
    leaf_batch batch; /* too large to zero for every small tensor */
    batch.walk = &walk;
    batch.number = number;
    batch.copy = copy;
    for (batch.first = 0; batch.first < total; batch.first += BATCH_LEAVES) {
        batch.count = total - batch.first < BATCH_LEAVES ? total - batch.first : BATCH_LEAVES;
        process_batch(&batch);
        for (size_t i = 0; i < batch.count; i++)
            add_leaf(&root, &batch.leaves[i]);
    }
    return end_root(&root);
}

st_summary st_summarise_leaves(const void *leaves, size_t stride, size_t size, size_t item_size)
{
    digest_root root;
    begin_root(&root, size, item_size);
    for (const char *at = leaves; root.start < size; at += stride)
        add_leaf(&root, (const st_leaf *)at);
    return end_root(&root);
}

st_digest st_digest_bytes(const void *bytes, size_t size)
{
    st_tensor tensor = {(void *)bytes, 1, 1, (int64_t[]){(int64_t)size, 1}};
    return st_summarise(&tensor, ST_OPAQUE, NULL).digest;
}

uint64_t st_hash(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}
