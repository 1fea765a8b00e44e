/* What the wrappers of NCCL share. */
#ifndef ST_NCCL_HOOKS_H
#define ST_NCCL_HOOKS_H

#include "capture/library/collectives.h"
#include "probe/work.h"

#include <nccl.h>

/* Followed by a body, which has `real`, `caller` and the parameters. NCCL calls some of its own functions
 * through the wrappers, and those calls are only passed on. */
#define ST_NCCL_WRAPPER(name, parameters, arguments) \
    ST_LIBRARY_HOOK(name, ncclResult_t, parameters, "nccl" #name); \
    _Static_assert(__builtin_types_compatible_p(__typeof__(nccl##name), __typeof__(wrap_##name)), #name); \
    static ncclResult_t on_##name(__typeof__(nccl##name) *real, const void *caller, ST_UNPACK parameters); \
    ncclResult_t wrap_##name parameters \
    { \
        __typeof__(nccl##name) *real = (__typeof__(nccl##name) *)st_hook_real(&hook_##name); \
        if (!real || st_inside_nccl || steptrace_private_mode() == STEPTRACE_OFF) \
            return real ? real arguments : ncclInternalError; \
        return on_##name(real, __builtin_return_address(0), ST_UNPACK arguments); \
    } \
    static ncclResult_t on_##name(__typeof__(nccl##name) *real, __attribute__((unused)) const void *caller, \
                                  ST_UNPACK parameters)

#define ST_INSIDE_NCCL(call) \
    __extension__({ \
        st_inside_nccl = true; \
        ncclResult_t inner = (call); \
        st_inside_nccl = false; \
        inner; \
    })

static inline bool st_nccl_failed(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

/* nccl_names.c */

typedef struct {
    int32_t group; /* in the log, or -1 */
    int own, size; /* -1 and 0 if the communicator is not valid */
} st_member;

/* `is_logged` declares the group, if it is not declared yet. */
st_member st_nccl_member(ncclComm_t handle, bool is_logged);

/* Whether this address is in PyTorch, whose collectives the adapter logs. */
bool st_nccl_is_pytorch(const void *caller);

/* Each is called once NCCL has accepted the making of a communicator, which it puts in `*made`. */
void st_nccl_name_by_id(ncclComm_t *made, const ncclUniqueId *id, int own, int size, const void *caller);
void st_nccl_name_local(ncclComm_t *made, int count);
void st_nccl_name_split(ncclComm_t *made, ncclComm_t parent, int colour);

/* A child appears only once its making is over, as at the end of a group. This looks for those children. */
void st_nccl_find_children(void);
void st_nccl_forget(ncclComm_t handle);

/* nccl_group.c */

/* How many elements a buffer has. */
enum st_extent {
    ST_NOTHING = 0,
    ST_COUNTED = 1,
    ST_PER_RANK = 2, /* the count for each member */
    ST_AT_ROOT = 4,  /* added to either: and nothing on other members */
};

typedef struct {
    const char *symbol, *operation;
    const void *caller;
    ncclComm_t communicator;
    CUstream stream;
    const void *from, *to;
    unsigned sent, received; /* extents */
    size_t count;
    ncclDataType_t type;
    int reduction, peer; /* -1 for none */
} st_nccl_call;

void st_nccl_add(const st_nccl_call *call);
void st_nccl_open_group(void);

/* False if there is none. */
bool st_nccl_close_group(void);

/* These two go around each real call that may put work on a stream. */
void st_nccl_enter(void);
ncclResult_t st_nccl_leave(ncclResult_t result);

/* Ends the outermost group, which did nothing. */
void st_nccl_discard_group(void);

/* nccl_completion.c */

typedef struct {
    ncclComm_t communicator;
    CUstream stream;
    int64_t ticket; /* -1 if it is not logged */
} st_nccl_issued;

const char *st_nccl_meaning(ncclResult_t result);

/* Sees to the completion of calls, for which NCCL gave this result. */
void st_nccl_follow(const st_nccl_issued *calls, size_t count, ncclResult_t result);

/* Whether a communicator that does not block has calls that may not be on their streams yet. */
bool st_nccl_is_deferred(ncclComm_t communicator);

/* Tells how those ended, as the job has just learnt it. */
void st_nccl_resume(ncclComm_t communicator, ncclResult_t state);

/* Its unfinished calls fail. */
void st_nccl_abandon(ncclComm_t communicator);

#endif
