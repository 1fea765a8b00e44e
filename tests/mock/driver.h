/* The inside of the mock driver. Unless a function says otherwise, its caller holds the driver's lock.
 *
 * Device memory is host memory. Work waits in its stream until a call needs its result, and then runs in
 * that call's thread, so that a test sees the same order every time. While an NCCL kernel waits for its
 * peers, the other streams go on. The environment changes when work runs:
 *
 *   CUDA_LAUNCH_BLOCKING=1  runs each launch at once
 *   MOCK_CUDA_EAGER_LEGACY=1  does so on the legacy stream alone
 *   MOCK_CUDA_DEPTH=N       runs a stream's oldest work while it holds more than N kernels
 *   MOCK_CUDA_ELSEWHERE=1   says that all memory is another device's
 *   MOCK_CUDA_REPORT=FILE   appends "block CALL" for each call that waits for the device, and
 *                           "dtoh BYTES stream N" for each copy to the host. The legacy stream is 0,
 *                           and the others count from 1 as they are created. */
#ifndef MOCK_DRIVER_H
#define MOCK_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

enum {
    MOCK_DRIVER_VERSION = 13000,
    MOCK_MAX_PARAMETERS = 4,
};

/* context.c */

typedef enum {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT
} mock_need;

/* Begins an entry point: holds the lock until it returns, and returns any sticky error. */
#define ENTER(need) \
    __attribute__((cleanup(mock_leave))) const CUresult refusal = mock_enter(need); \
    if (refusal) \
    return refusal

CUresult mock_enter(mock_need need);
void mock_leave(const CUresult *refusal);

extern CUresult mock_sticky_error;

/* Gives up the lock for as long as work runs, so that a stuck kernel stops only those who wait for it.
 * Between these two, the caller is the only one that runs work. */
void mock_occupy_device(void);
void mock_release_device(void);

/* If another thread is running work, waits for it and returns true: the queues have changed. */
bool mock_await_device(void);

/* Sleeps without the lock. */
void mock_nap(unsigned microseconds);

__attribute__((format(printf, 1, 2))) void mock_report(const char *format, ...);

/* Zeroed memory. Aborts when there is none. */
void *mock_new(size_t size);

/* kernels.c */

typedef struct {
    unsigned grid[3], block[3];
} mock_geometry;

typedef struct {
    const char *name;
    void (*run)(const void *arguments, const mock_geometry *geometry); /* the whole grid */
    struct {
        size_t offset, size;
    } parameters[MOCK_MAX_PARAMETERS]; /* a size of 0 ends them */
} mock_kernel;

/* Ends with a row that has no name. */
extern const mock_kernel mock_kernels[];

/* queue.c */

/* The moment when a stream has finished its first `ticket` pieces of work. */
typedef struct {
    struct CUstream_st *stream;
    uint64_t ticket;
} mock_point;

typedef struct mock_work {
    struct mock_work *next;
    void (*run)(const struct mock_work *work); /* NULL for a wait */
    mock_point after;                          /* what a wait is for */
    const mock_kernel *kernel;
    mock_geometry geometry;
    char *to;
    const char *from;
    size_t size;
    size_t payload_size;
    _Alignas(16) char payload[]; /* a kernel's arguments, a copy's bytes or a fill's pattern */
} mock_work;

typedef struct {
    mock_work *first, *last;
} mock_queue;

struct CUgraph_st {
    mock_queue queue;
    CUstream origin;
    CUstreamCaptureMode mode;
    bool invalid, ended;
    struct CUgraph_st *older;
};

/* Streams and graphs are never freed, since events may refer to them. */
struct CUstream_st {
    struct CUstream_st *next;
    int number;
    bool blocking, destroyed;
    mock_queue queue;
    uint64_t queued, done;
    long kernels;
    CUgraph capture;
};

/* The first in the list of all streams. */
extern struct CUstream_st mock_legacy_stream;

CUstream mock_new_stream(bool blocking);

/* Turns a handle into a stream, or into NULL if it is invalid. */
CUstream mock_stream(CUstream handle);

/* Copies the payload, unless it is NULL. */
mock_work *mock_new_work(mock_work fields, const void *payload);

/* Takes the work, whatever it returns. */
CUresult mock_submit(CUstream handle, mock_work *work);

/* These run work, and return the sticky error. */
CUresult mock_reach(mock_point point);
CUresult mock_after_launch(CUstream stream);
CUresult mock_run_everything(void);

/* Runs all the work that need not wait for another process, and says whether `point` is reached. */
CUresult mock_query(mock_point point);

/* Called by a running kernel, without the lock, that has to wait: it stays first in its stream. */
void mock_run_again(void);

static inline mock_point mock_end_of(CUstream stream)
{
    return (mock_point){stream, stream->queued};
}

/* stream.c */

/* Waits for a stream on behalf of `call`. */
CUresult mock_synchronize(CUstream handle, const char *call);

/* Comes before a call such as an allocation, which ruins a capture unless the mode is relaxed. */
CUresult mock_unsafe_call(void);

/* guard.c: without the lock. */

/* Runs work, and turns a trap or a failed assertion into its error. */
CUresult mock_run_guarded(const mock_work *work);

_Noreturn void mock_fail_assertion(const char *condition, const char *file, int line);
#define KERNEL_ASSERT(condition) ((condition) ? (void)0 : mock_fail_assertion(#condition, __FILE__, __LINE__))

/* memory.c */

bool mock_is_device_memory(const void *address);
bool mock_is_pinned(const void *address);

#endif
