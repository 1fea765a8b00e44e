#include "capture/recorder/recording.h"

#include "base/process.h"
#include "base/secrets.h"
#include "base/text.h"
#include "capture/protocol.h"
#include "capture/recorder/recovery.h"
#include "capture/warning.h"
#include "store/litter.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

static const double default_overhead_budget = 0.01;

enum {
    MOST_SNAPSHOTS = 256, /* beyond this many, older ones thin out */
    MOST_CHOSEN_SNAPSHOTS = 4096,
    FIXED_FILES_SIZE = 16 << 10, /* directories and marks */
    RESERVED_BYTES = 64 << 10,
    MOST_INHERITED = 8192
};

static void note_inherited_variables(void)
{
    static char hashes[MOST_INHERITED * 9 + 1];
    size_t count = 0;
    for (char **pair = environ; *pair; pair++)
        if (count++ < MOST_INHERITED)
            sprintf(hashes + 9 * (count - 1), ST_INHERITED_HASH, (uint32_t)st_hash_text(*pair, 0));
    if (count <= MOST_INHERITED) /* without the list, every variable counts as inherited */
        setenv(ST_ENV_INHERITED, hashes, 1);
}

static int64_t overhead_in_millionths(const st_recording_options *options)
{
    return llround((options->overhead_budget ? options->overhead_budget : default_overhead_budget) * 1e6);
}

void st_recording_enter_job(const void *recording)
{
    const st_recording *self = recording;
    const st_recording_options *options = &self->options;
    st_job_clear_environment();
    note_inherited_variables();
    st_job_add_adapter(&self->installation);
    setenv(ST_ENV_TRACE, self->store.root, 1);
    setenv(ST_ENV_RUN, st_store_writer(&self->store), 1);
    st_job_set_number(ST_ENV_SNAPSHOT_EVERY, options->snapshot_every);
    st_job_set_number(ST_ENV_DISK_BUDGET, options->disk_budget);
    st_job_set_number(ST_ENV_MEMORY_BUDGET, options->memory_budget);
    st_job_set_number(ST_ENV_OVERHEAD_BUDGET, overhead_in_millionths(options));
    st_job_set_number(ST_ENV_LEDGER, self->ledger);
    st_job_set_number(ST_ENV_DETERMINISTIC, options->deterministic);
    st_job_set_number(ST_ENV_RING, options->launch_ring);
    if (options->launch_ring)
        st_job_add_probe(&self->installation);
    if (options->events)
        setenv(ST_ENV_EVENTS, options->events, 1);
}

static bool check_probe(const st_recording *self, st_error *error)
{
    return !self->options.launch_ring || self->installation.probe[0] ||
           st_fail(error,
                   "--launch-ring needs the CUDA path, which this build lacks. Next: build it where nvcc is");
}

/* Half of the free space, divided among all who may write there. */
static int64_t default_budget(const st_store *store, const st_identity *identity)
{
    struct statfs disk;
    if (statfs(store->root, &disk) != 0)
        return INT64_MAX / 4;
    int64_t writers = !identity                          ? 1
                      : st_is_on_local_disk(store->root) ? identity->local_writers
                                                         : identity->writers;
    int64_t share = (int64_t)(disk.f_bavail * disk.f_frsize / 2) / writers;
    return share < ST_SMALLEST_DISK_BUDGET ? ST_SMALLEST_DISK_BUDGET : share;
}

st_log st_describe_run(const st_recording_options *options)
{
    st_log run = {0};
    st_log_add_entry(&run, (st_entry){.kind = STEPTRACE_LAUNCH, .time = st_wall_time()});
    for (char *const *word = options->command; *word; word++)
        st_secrets_learn_assignments(*word);
    for (char *const *word = options->command; *word; word++)
        st_log_add_concealed(&run, STEPTRACE_ARGUMENT, "", *word);
    st_log_add_text(&run, STEPTRACE_SETTING, "steptrace", STEPTRACE_VERSION);
    st_log_add_number(&run, STEPTRACE_SETTING, "snapshot_every", options->snapshot_every);
    st_log_add_number(&run, STEPTRACE_SETTING, "deterministic", options->deterministic);
    st_log_add_number(&run, STEPTRACE_SETTING, "launch_ring", options->launch_ring);
    if (options->events)
        st_log_add_text(&run, STEPTRACE_SETTING, "events", options->events);
    return run;
}

static bool check_budgets(const st_recording_options *options, st_error *error)
{
    if (options->disk_budget && options->disk_budget < ST_SMALLEST_DISK_BUDGET)
        return st_fail(error, "no trace fits that disk budget. Next: give --disk-budget at least %dK",
                       ST_SMALLEST_DISK_BUDGET >> 10);
    return !options->memory_budget || options->memory_budget >= ST_SMALLEST_MEMORY_BUDGET ||
           st_fail(error,
                   "the recorder does not fit that memory budget. Next: give --memory-budget at least %dM",
                   ST_SMALLEST_MEMORY_BUDGET >> 20);
}

static void open_ledger(st_recording *self, const st_identity *identity)
{
    st_ledger *ledger = self->store.ledger = st_ledger_create(st_store_writer(&self->store), &self->ledger);
    if (self->ledger < 0 && st_warning_take(st_store_writer(&self->store)))
        st_say("there will be no snapshots: no System V shared memory can be made. The job and its records "
               "go on. Next time: raise kernel.shmmni");
    ledger->disk_budget = (uint64_t)self->options.disk_budget;
    ledger->neighbours = identity ? identity->local_writers : 1;
    ledger->disk_used = st_file_size(&self->store, ST_RUN_FILE) + FIXED_FILES_SIZE + RESERVED_BYTES;
}

static void start_recorder(st_recording *self)
{
    const st_recording_options *given = &self->options;
    st_recorder_options options = {
        given->snapshot_every ? MOST_CHOSEN_SNAPSHOTS : MOST_SNAPSHOTS,
        given->memory_budget,
        given->snapshot_every ? 0 : overhead_in_millionths(given),
        given->hang_timeout,
        given->kill_on_hang,
    };
    self->recorder = st_recorder_start(&self->store, &options, self->lock);
}

/* A file without a name, which keeps room for the trace's end on a disk that fills up. */
static int reserve_room(const st_store *store)
{
    int file = open(store->root, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    fallocate(file, 0, 0, RESERVED_BYTES);
    return file;
}

bool st_recording_begin(st_recording *self, const st_recording_options *options, const char *path,
                        const st_identity *identity, st_log *run, st_error *error)
{
    *self = (st_recording){.options = *options, .lock = -1};
    st_hold_standard_streams();
    if (!st_installation_find(&self->installation, error) || !check_probe(self, error) ||
        !check_budgets(options, error) ||
        !(identity ? st_trace_join(&self->store, path, identity, run, &self->lock, error)
                   : st_trace_create(&self->store, path, run, &self->lock, error)))
        return false;
    if (!options->disk_budget)
        self->options.disk_budget = default_budget(&self->store, identity);
    self->warning = st_warning_offer(st_store_writer(&self->store));
    open_ledger(self, identity);
    start_recorder(self);
    self->reserve = reserve_room(&self->store);
    return true;
}

/* Its path may be another run's by now. */
static bool find_trace_again(st_recording *self, st_error *error)
{
    struct stat held;
    struct stat named;
    if (fstat(self->lock, &held) == 0 && held.st_nlink == 0)
        return st_fail(error, "%s was removed, so nothing is recorded", self->store.shown);
    if (stat(self->store.root, &named) == 0 && named.st_ino == held.st_ino && named.st_dev == held.st_dev)
        return true;
    st_path link;
    st_path_set(link, "/proc/self/fd/%d", self->lock);
    bool is_found = realpath(link, self->store.root) ||
                    st_fail(error, "cannot find %s: %s", self->store.shown, strerror(errno));
    self->store.shown = self->store.root;
    return is_found;
}

bool st_recording_end(st_recording *self, int wait_status, int64_t interrupted, st_error *error)
{
    bool is_finished = st_recorder_finish(&self->recorder);
    bool is_there = find_trace_again(self, error);
    if (is_there && self->recorder.is_gone)
        st_recover(&self->store);
    close(self->reserve);
    st_ledger_detach(self->store.ledger); /* end.h5 is paid for already */
    self->store.ledger = NULL;
    self->has_warned = !st_warning_take(st_store_writer(&self->store));
    if (is_there && !is_finished && !self->has_warned) {
        st_say("the last snapshots may be missing: the recorder %s.",
               self->recorder.is_gone ? "was gone" : "is still not done");
        self->has_warned = true;
    }
    close(self->warning);
    bool ended = is_there && st_trace_end(&self->store, wait_status, interrupted, error);
    close(self->lock);
    return ended;
}
