#include "base/text.h"
#include "capture/protocol.h"
#include "capture/recorder/job.h"
#include "capture/recorder/recorder.h"
#include "cli/cli.h"
#include "cli/identity.h"
#include "cli/job.h"

#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* Without --snapshot-every, older snapshots thin out beyond this many. */
enum {
    MOST_SNAPSHOTS = 256,
    MOST_INHERITED = 8192
};

typedef struct {
    const st_arguments *arguments;
    st_installation installation;
    st_store store;
    int64_t disk_budget;
} recording;

static void note_inherited_variables(void)
{
    static char hashes[MOST_INHERITED * 9 + 1];
    size_t count = 0;
    for (char **pair = environ; *pair; pair++)
        if (count++ < MOST_INHERITED)
            sprintf(hashes + 9 * (count - 1), ST_INHERITED_HASH, (uint32_t)st_hash(*pair, strlen(*pair), 0));
    if (count <= MOST_INHERITED) /* without the list, every variable counts as inherited */
        setenv(ST_ENV_INHERITED, hashes, 1);
}

static void prepare_job(const void *argument)
{
    const recording *self = argument;
    const st_arguments *arguments = self->arguments;
    st_job_clear_environment();
    note_inherited_variables();
    st_job_add_adapter(&self->installation);
    setenv(ST_ENV_TRACE, self->store.root, 1);
    setenv(ST_ENV_RUN, st_store_writer(&self->store), 1);
    st_job_set_number(ST_ENV_SNAPSHOT_EVERY, arguments->snapshot_every);
    st_job_set_number(ST_ENV_RECORD_BYTES, self->disk_budget / 2);
    st_job_set_number(ST_ENV_DETERMINISTIC, arguments->deterministic);
    st_job_set_number(ST_ENV_RING, arguments->launch_ring);
    if (arguments->launch_ring)
        st_job_add_probe(&self->installation);
    if (arguments->events)
        setenv(ST_ENV_EVENTS, arguments->events, 1);
}

static bool check_probe(const recording *self, st_error *error)
{
    return !self->arguments->launch_ring || self->installation.probe[0] ||
           st_fail(error,
                   "--launch-ring needs the CUDA path, which this build lacks. Next: build it where nvcc is");
}

static bool is_local(const struct statfs *disk)
{
    const int64_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                             OVERLAYFS_SUPER_MAGIC};
    for (size_t i = 0; i < ST_COUNT(types); i++)
        if (disk->f_type == types[i])
            return true;
    return false;
}

/* Half of the free space, divided among all who may write there. */
static int64_t default_budget(const st_store *store, const st_identity *identity)
{
    struct statfs disk;
    if (statfs(store->root, &disk) != 0)
        return INT64_MAX / 4;
    int64_t writers = is_local(&disk) ? identity->local_writers : identity->writers;
    return (int64_t)(disk.f_bavail * disk.f_frsize / 2) / writers;
}

static bool create_trace(recording *self, int *lock, st_error *error)
{
    const st_arguments *arguments = self->arguments;
    st_log run = {0};
    st_log_add_entry(&run, (st_entry){.kind = STEPTRACE_LAUNCH, .time = st_wall_time()});
    for (char **word = arguments->command; *word; word++)
        st_log_add_text(&run, STEPTRACE_ARGUMENT, "", *word);
    st_log_add_text(&run, STEPTRACE_SETTING, "steptrace", STEPTRACE_VERSION);
    st_log_add_number(&run, STEPTRACE_SETTING, "snapshot_every", arguments->snapshot_every);
    st_log_add_number(&run, STEPTRACE_SETTING, "deterministic", arguments->deterministic);
    st_identity identity;
    bool created = st_identity_find(&identity, arguments->command, arguments->run_id)
                       ? st_trace_join(&self->store, arguments->output, &identity, &run, lock, error)
                       : st_trace_create(&self->store, arguments->output, &run, lock, error);
    st_log_free(&run);
    self->disk_budget = arguments->disk_budget;
    if (created && !self->disk_budget)
        self->disk_budget = default_budget(&self->store, &identity);
    return created;
}

/* Of this node alone: the others may not have ended, and a thousand would each read them all. */
static void summarise(const recording *self)
{
    st_trace trace;
    st_outcome outcome = {0};
    st_error error = {0};
    char *path = st_quote((const char *[]){self->arguments->output, NULL});
    const st_symptom *symptom = &outcome.symptom;
    if (!st_trace_open_own(&trace, &self->store, &error) || !st_outcome_read(&outcome, &trace, &error))
        st_say("%s", error.text);
    else if (symptom->kind && outcome.first)
        st_say("rank %" PRId64 ", step %" PRId64 ": %.*s. Next: steptrace bisect %s", symptom->rank,
               symptom->step, (int)strcspn(symptom->message, "\n"), symptom->message, path);
    else if (outcome.steps)
        st_say("recorded %" PRId64 " steps in %s", outcome.steps, path);
    else if (!outcome.notes.count)
        st_say("%s", st_no_step_advice);
    for (size_t i = 0; i < outcome.notes.count; i++)
        st_say("%s", outcome.notes.items[i]);
    if (trace.missing.count && !self->store.node[0] && !symptom->kind)
        st_say("nothing said that other nodes join this run. Next: if they do, give each the same --run-id");
    free(path);
    st_outcome_free(&outcome);
    st_trace_close(&trace);
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!arguments->output || !arguments->command) {
        st_error_set(error, "record needs %s. Next: steptrace record -o DIR -- CMD",
                     arguments->output ? "a command" : "-o DIR");
        return -1;
    }
    int status = st_job_check(arguments->command[0], error);
    if (status) {
        st_say("%s", error->text);
        return status;
    }
    recording self = {.arguments = arguments};
    int lock = -1;
    if (!st_installation_find(&self.installation, error) || !check_probe(&self, error) ||
        !create_trace(&self, &lock, error))
        return -1;
    st_recorder_options options = {
        {(uint64_t)self.disk_budget / 2, arguments->snapshot_every ? SIZE_MAX : MOST_SNAPSHOTS},
        arguments->hang_timeout,
        arguments->kill_on_hang,
    };
    int recorder = st_recorder_start(&self.store, &options, lock, error);
    if (recorder < 0)
        st_say("%s. The job runs without snapshots.", error->text);
    int64_t interrupted;
    status = st_job_run(arguments->command, prepare_job, &self, &interrupted);
    signal(SIGPIPE, SIG_IGN); /* nothing from here on may change the exit status */
    signal(SIGXFSZ, SIG_IGN);
    if (recorder >= 0)
        st_recorder_finish(recorder);
    bool ended = st_trace_end(&self.store, status, interrupted, error);
    close(lock);
    if (ended)
        summarise(&self);
    else
        st_say("%s", error->text);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

const st_command st_record_command = {
    .name = "record",
    .help =
        "Usage: steptrace record -o DIR [OPTIONS] -- CMD\n\n"
        "Runs CMD, unedited, and keeps a trace of its training steps. Exits with CMD's status.\n\n"
        "  -o, --output DIR    a new or empty directory for the trace, or one that holds this run\n"
        "  --run-id NAME       the same on all nodes (default: from Slurm, MPI or the rendezvous)\n"
        "  --snapshot-every N  save the state every N steps (default: as often as 1% overhead allows)\n"
        "  --events STEPS      also hash every operator in these steps: 14, 10-12,20 or all\n"
        "  --disk-budget SIZE  such as 20G (default: half of the free space)\n"
        "  --hang-timeout S    count the job as hung after S seconds without progress\n"
        "  --on-hang wait|kill what to do then (default: wait)\n"
        "  --launch-ring       keep the recent GPU launches, so that a stuck or faulting kernel has a name\n"
        "  --deterministic     switch on PyTorch's deterministic algorithms\n\n"
        "Example:\n"
        "  steptrace record -o run -- python train.py --lr 3e-4\n",
    .options =
        "output run-id snapshot-every events hang-timeout on-hang disk-budget deterministic launch-ring",
    .takes_command = true,
    .run = run,
};
