#include "capture/recorder/recording.h"

#include "base/secrets.h"
#include "base/text.h"
#include "capture/protocol.h"
#include "capture/recorder/recorder.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <unistd.h>

/* Without --snapshot-every, older snapshots thin out beyond this many. */
enum {
    MOST_SNAPSHOTS = 256,
    MOST_INHERITED = 8192
};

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
    st_job_set_number(ST_ENV_RECORD_BYTES, options->disk_budget / 2);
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
    int64_t writers = !identity ? 1 : is_local(&disk) ? identity->local_writers : identity->writers;
    return (int64_t)(disk.f_bavail * disk.f_frsize / 2) / writers;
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

static void start_recorder(st_recording *self)
{
    const st_recording_options *given = &self->options;
    st_recorder_options options = {
        {(uint64_t)given->disk_budget / 2, given->snapshot_every ? SIZE_MAX : MOST_SNAPSHOTS},
        given->hang_timeout,
        given->kill_on_hang,
    };
    st_error error = {0};
    self->recorder = st_recorder_start(&self->store, &options, self->lock, &error);
    if (self->recorder < 0)
        st_say("%s. The job runs without snapshots.", error.text);
}

bool st_recording_begin(st_recording *self, const st_recording_options *options, const char *path,
                        const st_identity *identity, st_log *run, st_error *error)
{
    *self = (st_recording){.options = *options, .lock = -1, .recorder = -1};
    if (!st_installation_find(&self->installation, error) || !check_probe(self, error) ||
        !(identity ? st_trace_join(&self->store, path, identity, run, &self->lock, error)
                   : st_trace_create(&self->store, path, run, &self->lock, error)))
        return false;
    if (!options->disk_budget)
        self->options.disk_budget = default_budget(&self->store, identity);
    start_recorder(self);
    return true;
}

bool st_recording_end(st_recording *self, int wait_status, int64_t interrupted, st_error *error)
{
    if (self->recorder >= 0)
        st_recorder_finish(self->recorder);
    bool ended = st_trace_end(&self->store, wait_status, interrupted, error);
    close(self->lock);
    return ended;
}
