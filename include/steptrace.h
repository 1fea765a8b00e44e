/* The API of libsteptrace, the library inside a recorded or replayed job.
 *
 * A job describes itself as a sequence of entries, each holding named values. Outside
 * `steptrace record` and `steptrace replay` every call does nothing. No call changes errno or
 * writes to standard output, and while recording none ends the process: on any trouble the
 * library warns once, stops, and the trace shows a gap. Calls may come from any thread, but an
 * entry belongs to the thread that began it.
 *
 * This level is for adapters to frameworks. A trainer in C or CUDA needs only steptrace_trainer.h.
 *
 * The numbers of all enumerators are stored in traces, so they never change. */
#ifndef STEPTRACE_H
#define STEPTRACE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STEPTRACE_VERSION "0.1.0"
#define STEPTRACE_MAX_DIMENSIONS 64

enum steptrace_mode {
    STEPTRACE_OFF = 0,
    STEPTRACE_RECORD = 1,
    STEPTRACE_REPLAY = 2,
};

enum steptrace_kind {
    /* About the process or the run. */
    STEPTRACE_LAUNCH = 1,
    STEPTRACE_SETTINGS = 2,
    STEPTRACE_FAILURE = 3,
    STEPTRACE_EXIT = 4,
    STEPTRACE_GAP = 5,
    STEPTRACE_STALL = 6,
    STEPTRACE_LINE = 7,   /* the line that was running when a replay crashed or hung */
    STEPTRACE_GROUP = 8,  /* the rank belongs to a group that exchanges data */
    STEPTRACE_ISSUED = 9, /* it called a collective, a send or a receive */
    STEPTRACE_COMPLETED = 10,
    STEPTRACE_FRAME = 11, /* of a thread's stack, when the job had stalled */
    STEPTRACE_TRAIL = 12, /* a line that ran, in a replay that looks for a branch */
    /* For a rank that runs without its peers. */
    STEPTRACE_EXCHANGE = 13, /* what a collective sent, or with STEPTRACE_ARRIVAL what it delivered */
    STEPTRACE_SHARDS = 14,   /* the weights that one rank's snapshot holds */
    STEPTRACE_ALONE = 15,    /* in a plan, how the rank is to run; in its log, why it could not go on */
    /* Points: places in a step where a replay is compared with the recording. */
    STEPTRACE_ORIGIN = 16,   /* before the job's first random draw */
    STEPTRACE_SNAPSHOT = 17, /* all state, with its bytes */
    STEPTRACE_TOP = 18,      /* the top of a training loop's body */
    STEPTRACE_FETCH = 19,    /* a data loader gave a batch, ended or failed */
    STEPTRACE_CALL = 20,     /* a model is about to be called */
    STEPTRACE_BACKWARD = 21, /* the loss is known */
    STEPTRACE_UPDATE = 22,   /* the update is over; committing this ends the step */
    /* Events. */
    STEPTRACE_OPERATOR = 32,
    STEPTRACE_HOST = 33,    /* host code changed a generator, a hyperparameter or a mode */
    STEPTRACE_KERNEL = 34,  /* a launch of a kernel or a graph, or compiled code on the host */
    STEPTRACE_COPY = 35,    /* the driver copies or sets memory */
    STEPTRACE_LIBRARY = 36, /* a call of cuBLAS or NCCL */
    STEPTRACE_UNSEEN = 37,  /* watched memory changed, and no event said that it writes there */
    /* For reports alone. */
    STEPTRACE_GRADIENTS = 64, /* before an update: the gradients, or the norm that the named code computed */
};

enum steptrace_phase {
    STEPTRACE_PHASE_FORWARD = 0,
    STEPTRACE_PHASE_BACKWARD = 1,
    STEPTRACE_PHASE_UPDATE = 2,
    STEPTRACE_PHASE_DATA = 3,
};

enum steptrace_entry_flag {
    STEPTRACE_FAILED = 1,      /* the operator or fetch raised */
    STEPTRACE_EXHAUSTED = 2,   /* the loader had no more batches */
    STEPTRACE_UNWRITTEN = 4,   /* the operator allocates memory and leaves it unset */
    STEPTRACE_HOST_READ = 8,   /* the operator hands a value to host code */
    STEPTRACE_WARM_UP = 16,    /* set by the library: a replay has not reached the recording yet */
    STEPTRACE_UNFINISHED = 32, /* set by the library: the event began, and its end was never seen */
    STEPTRACE_UNOBSERVED = 64, /* the event's buffers are unknown, or the kernels inside it */
    STEPTRACE_FAULTED = 128,   /* its failure ruined the device's context */
    STEPTRACE_ARRIVAL = 256,   /* the event is the result of a collective that an earlier one began */
    STEPTRACE_BATCHED = 512,   /* the call starts together with its neighbours, as in an NCCL group */
    STEPTRACE_STAND_IN = 1024, /* it worked on made-up values, in place of what only peers could give */
};

enum steptrace_role {
    /* State. */
    STEPTRACE_WEIGHT = 1,
    STEPTRACE_BUFFER = 2,
    STEPTRACE_MOMENT = 3,
    STEPTRACE_GRADIENT = 4,
    STEPTRACE_HYPERPARAMETER = 5,
    STEPTRACE_SCHEDULER = 6,
    STEPTRACE_SCALER = 7,
    STEPTRACE_RNG = 8,
    STEPTRACE_MODE = 9,
    STEPTRACE_VARIABLE = 10,
    /* What passes through a step. */
    STEPTRACE_INPUT = 16,
    STEPTRACE_LOSS = 17,
    STEPTRACE_LENGTHS = 18,
    STEPTRACE_COUNTER = 19,
    STEPTRACE_RESYNCED = 20, /* a replay took the named value from the recording */
    /* An event's operands. */
    STEPTRACE_READ = 32,
    STEPTRACE_WRITE = 33,
    /* Descriptions, as text. */
    STEPTRACE_ARGUMENT = 48,
    STEPTRACE_ENVIRONMENT = 49,
    STEPTRACE_SETTING = 50,
    STEPTRACE_SOURCE = 51,
    STEPTRACE_NOTE = 52,
};

enum steptrace_value_flag {
    STEPTRACE_STORE = 1,         /* keep the bytes as well as the summary */
    STEPTRACE_LONG_LIVED = 2,    /* restore in place, since others may refer to it */
    STEPTRACE_GENERATOR = 4,     /* an operand that is a generator's state */
    STEPTRACE_WITHHELD = 8,      /* set by the library: this replay must not restore it */
    STEPTRACE_SAMPLED = 16,      /* set by the library: one element's value was kept */
    STEPTRACE_BATCH = 32,        /* part of a step's data, such as a loop's target */
    STEPTRACE_ON_DEVICE = 64,    /* in the memory of the calling thread's CUDA context */
    STEPTRACE_IN_PLACE = 128,    /* an operand that is read, and that the event is going to write */
    STEPTRACE_SCANNED = 256,     /* a kernel had its address: it counts as written only if it changed */
    STEPTRACE_GUESSED = 512,     /* all of an allocation, of which the kernel may own only a part */
    STEPTRACE_COPIED = 1024,     /* `data` is a passing copy of a tensor that the library cannot reach */
    STEPTRACE_REPLICATED = 2048, /* a weight that should be equal on all ranks that have one of this name */
};

/* Bits of steptrace_wanted(). */
enum steptrace_wish {
    STEPTRACE_WANT_POINTS = 1,      /* clear once the library has stopped */
    STEPTRACE_WANT_SNAPSHOT = 2,    /* take or restore one at this step's boundary */
    STEPTRACE_WANT_EVENTS = 4,      /* report every operator of this step */
    STEPTRACE_WANT_HOST_EVENTS = 8, /* and every change of host state */
    STEPTRACE_WANT_EXIT = 16,       /* the replay is complete: end the process */
    STEPTRACE_JUMPED = 32,          /* the replay skipped steps, so older iterators are stale */
    STEPTRACE_WANT_LINES = 64,      /* call steptrace_line before each line of the user's code */
    STEPTRACE_WANT_TRAIL = 128,     /* log each line that runs in this step */
};

/* Where an entry happened. Strings are copied, and may be NULL. */
struct steptrace_site {
    uint32_t size; /* sizeof(struct steptrace_site) */
    uint32_t kind;
    uint32_t phase;
    int32_t micro_batch;
    int32_t line;
    uint32_t reserved;
    const char *name; /* the operator, loop, model or exception type */
    const char *module;
    const char *file;
    const char *code;   /* the text of the source line */
    const char *detail; /* scalar arguments as JSON, or an exception's message */
    void *stream;       /* the CUDA stream that orders the values on a device; NULL is the default stream */
};

/* A tensor. Its layout is passed beside it: the shape, then the strides in elements. */
struct steptrace_view {
    uint32_t size; /* sizeof(struct steptrace_view) */
    uint32_t role;
    uint32_t flags;
    uint32_t item_size;
    uint32_t dimensions;
    int32_t item;     /* position in a list of tensors, or -1 */
    void *data;       /* the first element */
    uint64_t storage; /* equal for views of one allocation and never reused; 0 if unknown */
    int64_t offset;   /* of the first element in its storage, in elements */
};

struct steptrace_entry;

/* What the environment asks of this process. */
int steptrace_mode(void);

/* Makes this process a rank of the trace. `argv`, which ends with NULL, starts it again from
 * `directory`. Returns the mode, or STEPTRACE_OFF where the process is to stay out. */
int steptrace_attach(const char *const *argv, const char *directory);

int64_t steptrace_step(void);
uint32_t steptrace_wanted(void);

/* Prints one line to standard error, the first time only, and stops recording. */
void steptrace_stop(const char *reason);

/* Lends the job's OpenMP pool to the digest: `parallel` is GOMP_parallel. Threads of our own would
 * compete with that one's spinning threads, so they start only where `count` is below 2. */
void steptrace_use_threads(void (*parallel)(void (*)(void *), void *, unsigned, unsigned), unsigned count);

/* Returns NULL when nothing is being logged; the other calls accept that. */
struct steptrace_entry *steptrace_begin(const struct steptrace_site *site);

/* Digests a tensor on the host now, and queues one on a device for the next start or commit. `dtype` is
 * PyTorch's name without its prefix, or "text" for UTF-8. The memory must stay valid until the commit. */
void steptrace_add(struct steptrace_entry *entry, const char *name, const char *dtype,
                   const struct steptrace_view *view, const int64_t *layout);

/* Call it between an event's reads and its work. Until the commit, this thread's events nest in it. */
void steptrace_start(struct steptrace_entry *entry);

/* Logs and frees the entry. `error` is the message of a failure, or NULL. A recording never waits for
 * the device: the entry reaches the trace when its digests have arrived. */
void steptrace_commit(struct steptrace_entry *entry, uint32_t flags, const char *error);

/* Whether STEPTRACE_ON_DEVICE works in this thread. If not, copy tensors to the host. */
int steptrace_device_ready(void);

/* Makes `stream` wait for the copy of a snapshot. Call it before weights or moments change. */
void steptrace_await_snapshot(void *stream);

/* The stream on which those copies run, or NULL. */
void *steptrace_snapshot_stream(void);

/* `locate` fills in the file, line, code, module, phase and micro-batch of the calling thread, with strings
 * that outlive the call. It places the launches that no operator is around. */
void steptrace_use_locator(void (*locate)(struct steptrace_site *site));

/* In a replay with a breakpoint, `reached` is called as that event begins, on its thread. */
void steptrace_use_breakpoint(void (*reached)(const struct steptrace_site *site));

/* See STEPTRACE_WANT_LINES. */
void steptrace_line(const struct steptrace_site *site);

/* The byte with which this replay wants fresh memory filled, or -1 if it has no wish. */
int steptrace_fill(void);

/* Says that the job is at work although it logs nothing, as in an evaluation. */
void steptrace_progress(void);

/* Collectives, sends and receives. They are logged in every step, so that a hang can be explained. */

enum steptrace_direction {
    STEPTRACE_WITH_ALL = 0,
    STEPTRACE_TO_PEER = 1,
    STEPTRACE_FROM_PEER = 2,
};

struct steptrace_collective {
    uint32_t size; /* sizeof(struct steptrace_collective) */
    uint32_t direction;
    int32_t group;
    int32_t peer;          /* within the group: the other end, or the root. -1 for any, or for none */
    int64_t tag;           /* sends and receives are matched in order among those with the same tag */
    int64_t count;         /* of elements, as every member must give it; -1 where theirs may differ */
    const char *dtype;     /* or NULL */
    const char *reduction; /* such as "sum", or NULL */
    uint32_t flags;        /* STEPTRACE_BATCHED, or STEPTRACE_UNOBSERVED if it is captured into a graph */
};

/* Declares that this rank is number `own` of the `size` in a group, and returns the group's handle or -1.
 * `name` is the same on all members, and no other group's. `members` lists their ranks in the job, in the
 * group's order and as in "0-3,8", or is NULL if every member declares the group as it is made. */
int32_t steptrace_group(const char *name, int32_t own, int32_t size, const char *members);

/* Call it before the collective, which `site->name` names. `event` is the uncommitted one that reads what is
 * sent, or NULL. Returns a ticket, or -1. */
int64_t steptrace_issue(const struct steptrace_site *site, const struct steptrace_collective *collective,
                        const struct steptrace_entry *event);

/* `event` is the uncommitted one that writes what was received, or NULL. `error` is NULL on success. A ticket
 * may be completed more than once. */
void steptrace_complete(int64_t ticket, const struct steptrace_entry *event, const char *error);

/* Replay. A point is a number that names an entry of the recording; -1 is none. */

/* Moves on to the recording's next point if it has this kind and name. */
int64_t steptrace_expect(uint32_t kind, const char *name);

/* Whether the recording's next point, apart from batches, has this kind and name. */
int steptrace_is_next(uint32_t kind, const char *name);

/* The plan's entry of this kind whose module is `key`, for the kinds that serve a rank without its peers. */
int64_t steptrace_look_up(uint32_t kind, const char *key);

/* Hands a tensor's bytes to the command, which finds them by their digest. Returns 0 if that fails. */
int steptrace_keep(const struct steptrace_view *view, const int64_t *layout);

uint32_t steptrace_point_flags(int64_t point);

struct steptrace_recorded {
    struct steptrace_view view; /* the caller sets view.size; data stays NULL */
    const char *name;
    const char *dtype;
    const int64_t *layout;
};

/* Describes a point's value, with pointers that stay valid. Returns 0 past the last one. */
int steptrace_point_value(int64_t point, uint32_t index, struct steptrace_recorded *value);

/* Whether a tensor holds the bytes of a recorded value. */
int steptrace_matches(int64_t point, uint32_t index, const struct steptrace_view *view,
                      const int64_t *layout);

/* Overwrites a tensor with a recorded value. Returns 0, having written nothing, if the bytes are
 * withheld, missing, damaged or of another size. */
int steptrace_restore(int64_t point, uint32_t index, const struct steptrace_view *view,
                      const int64_t *layout);

#ifdef __cplusplus
}
#endif

#endif
