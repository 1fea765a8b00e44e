/* The names of communicators, which all members must arrive at without talking.
 *
 *   nccl.2              the third that spans the job. Every rank makes those, and in the same order
 *   nccl-rank3.0        the first whose members are all in rank 3
 *   nccl.2/0:1          colour 1 of the first split of nccl.2
 *   nccl-5e0c...a1.0    any other, after its unique id, which is new in each run. Its members share nothing
 *                       else that a disjoint communicator of their size does not share too
 *
 * Those that PyTorch makes are counted apart, as torch-nccl, and logged only once other code uses them. */
#include "base/array.h"
#include "base/digest.h"
#include "base/environment.h"
#include "base/map.h"
#include "probe/nccl_hooks.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    char name[200];
    ncclComm_t handle;
    ncclComm_t *awaited; /* where a child's handle is going to be */
    uint64_t id;
    st_member member; /* a child's size is 0 until NCCL has been asked */
    int splits;
    bool is_pytorchs;
} communicator;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held during a call of NCCL or the loader */
static ST_ARRAY(communicator) known;
static st_map stems, callers;
static atomic_int awaited_count;

bool st_nccl_is_pytorch(const void *caller)
{
    pthread_mutex_lock(&lock);
    size_t answer = st_map_get(&callers, (uintptr_t)caller);
    pthread_mutex_unlock(&lock);
    if (answer != ST_NONE)
        return answer;
    Dl_info object = {0}; /* dladdr reads all of a library's symbols */
    answer =
        dladdr(caller, &object) && fnmatch("?(*/)libtorch_cuda.so*", object.dli_fname, FNM_EXTMATCH) == 0;
    pthread_mutex_lock(&lock);
    st_map_set(&callers, (uintptr_t)caller, answer);
    pthread_mutex_unlock(&lock);
    return answer;
}

/* The functions up to `st_nccl_name_by_id` need the lock. */

static communicator *find(ncclComm_t handle)
{
    for (size_t i = known.count; handle && i-- > 0;)
        if (known.items[i].handle == handle)
            return &known.items[i];
    return NULL;
}

static void declare(communicator *each)
{
    if (each->member.group < 0 && each->member.size)
        each->member.group = steptrace_group(each->name, each->member.own, each->member.size, NULL);
}

static void add(communicator each)
{
    if (!each.is_pytorchs)
        declare(&each);
    if (ST_PUSH(known, each) && each.awaited)
        awaited_count++;
}

static void number_name(communicator *each)
{
    size_t length = strlen(each->name);
    uint64_t stem = st_hash(each->name, length, 0);
    size_t before = st_map_get(&stems, stem);
    before = before == ST_NONE ? 0 : before;
    st_map_set(&stems, stem, before + 1);
    snprintf(each->name + length, sizeof each->name - length, ".%zu", before);
}

/* Another member in this process, which drives several GPUs. Under NCCL_COMM_ID all ids are equal, so a
 * number that is taken means a new communicator. */
static const communicator *find_sibling(const communicator *each)
{
    const communicator *newest = NULL;
    for (size_t i = known.count; i-- > 0;) {
        const communicator *other = &known.items[i];
        if (other->id != each->id || (newest && strcmp(other->name, newest->name) != 0))
            continue;
        if (other->member.own == each->member.own)
            return NULL;
        newest = other;
    }
    return newest;
}

static void choose_name(communicator *each, bool is_local)
{
    const char *family = each->is_pytorchs ? "torch-nccl" : "nccl";
    st_task task = st_own_task();
    if (is_local)
        snprintf(each->name, sizeof each->name, "%s-rank%" PRId64, family, task.index < 0 ? 0 : task.index);
    else if (each->member.size == task.count)
        snprintf(each->name, sizeof each->name, "%s", family);
    else
        snprintf(each->name, sizeof each->name, "%s-%016" PRIx64, family, each->id);
    number_name(each);
}

void st_nccl_name_by_id(ncclComm_t *made, const ncclUniqueId *id, int own, int size, const void *caller)
{
    communicator each = {.handle = *made,
                         .id = st_hash(id, sizeof *id, (uint64_t)size),
                         .member = {-1, own, size},
                         .is_pytorchs = st_nccl_is_pytorch(caller)};
    pthread_mutex_lock(&lock);
    const communicator *sibling = find_sibling(&each);
    if (sibling)
        memcpy(each.name, sibling->name, sizeof each.name);
    else
        choose_name(&each, size == 1);
    add(each);
    pthread_mutex_unlock(&lock);
}

void st_nccl_name_local(ncclComm_t *made, int count)
{
    communicator each = {0};
    pthread_mutex_lock(&lock);
    choose_name(&each, true);
    for (int own = 0; own < count; own++) {
        each.handle = made[own];
        each.member = (st_member){-1, own, count};
        add(each);
    }
    pthread_mutex_unlock(&lock);
}

static st_member ask(ncclComm_t handle)
{
    __typeof__(ncclCommCount) *count = ST_LIBRARY_FUNCTION(ncclCommCount);
    __typeof__(ncclCommUserRank) *rank = ST_LIBRARY_FUNCTION(ncclCommUserRank);
    st_member member = {-1, -1, 0};
    bool is_ready = handle && count && rank && ST_INSIDE_NCCL(count(handle, &member.size)) == ncclSuccess &&
                    ST_INSIDE_NCCL(rank(handle, &member.own)) == ncclSuccess;
    return is_ready ? member : (st_member){-1, -1, 0};
}

static st_member look_up(ncclComm_t handle, st_member answer, bool is_logged)
{
    pthread_mutex_lock(&lock);
    communicator *each = find(handle);
    if (each && !each->member.size)
        each->member = answer;
    if (each && (is_logged || !each->is_pytorchs))
        declare(each);
    answer = each ? each->member : answer;
    pthread_mutex_unlock(&lock);
    return answer;
}

void st_nccl_name_split(ncclComm_t *made, ncclComm_t parent, int colour)
{
    communicator child = {.handle = *made, .member = {-1, -1, 0}};
    child.awaited = child.handle ? NULL : made;
    st_nccl_find_children(); /* the parent may be one */
    pthread_mutex_lock(&lock);
    communicator *whole = find(parent);
    if (whole) {
        snprintf(child.name, sizeof child.name, "%.170s/%d:%d", whole->name, whole->splits++, colour);
        child.is_pytorchs = whole->is_pytorchs;
    }
    if (whole && colour != NCCL_SPLIT_NOCOLOR)
        add(child);
    pthread_mutex_unlock(&lock);
    st_nccl_member(child.handle, false);
}

/* A job that gave up on a child may have unmapped the place for it, so the kernel does the reading. */
static ncclComm_t peek(ncclComm_t *place)
{
    ncclComm_t handle = NULL;
    struct iovec to = {&handle, sizeof(ncclComm_t)};
    struct iovec from = {place, sizeof(ncclComm_t)};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof(ncclComm_t) ? handle : NULL;
}

/* What is found may be stale, so NCCL is asked about a child only once the job has used it. */
void st_nccl_find_children(void)
{
    if (!awaited_count)
        return;
    pthread_mutex_lock(&lock);
    for (size_t i = known.count; i-- > 0;) {
        communicator *each = &known.items[i];
        ncclComm_t handle = each->awaited ? peek(each->awaited) : NULL;
        if (handle && !find(handle)) {
            each->handle = handle;
            each->awaited = NULL;
            awaited_count--;
        }
    }
    pthread_mutex_unlock(&lock);
}

st_member st_nccl_member(ncclComm_t handle, bool is_logged)
{
    st_nccl_find_children();
    st_member member = look_up(handle, (st_member){-1, -1, 0}, is_logged);
    return member.size ? member : look_up(handle, ask(handle), is_logged);
}

void st_nccl_forget(ncclComm_t handle)
{
    pthread_mutex_lock(&lock);
    communicator *each = find(handle);
    if (each)
        memmove(each, each + 1, (size_t)(known.items + --known.count - each) * sizeof *each);
    pthread_mutex_unlock(&lock);
}
