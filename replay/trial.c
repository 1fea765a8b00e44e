#include "replay/trial.h"

#include "base/frame.h"
#include "base/text.h"
#include "capture/protocol.h"
#include "capture/recorder/job.h"
#include "replay/ending.h"
#include "replay/processes.h"
#include "replay/scratch.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A replay gets this many times as long as the recording took, after time to start. */
enum {
    SLOWDOWN_LIMIT = 20,
    START_UP_SECONDS = 1800,
    START_UP_MARGIN = 4,
    BUSY_PATIENCES = 4,
    OUTPUT_LINES = 6
};

typedef struct {
    const st_plan *plan;
    const st_request *request;
    st_trial_kind kind;
    st_installation installation;
    st_supervision supervision;
    st_path scratch;
    int port;
    int64_t began, first_beat;
    bool stalled;
} launch;

static void engine_path(st_path path, const launch *self, const char *what, const st_rank_plan *rank)
{
    st_path_set(path, "%s/engine/%s-%" PRId64, self->scratch, what, rank->number);
}

static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return 0;
    if (bind(probe, (struct sockaddr *)&address, sizeof address) == 0)
        getsockname(probe, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    close(probe);
    return ntohs(address.sin_port);
}

static void isolate(const launch *self)
{
    static const char *const quiet[][2] = {
        {"WANDB_MODE", "disabled"},        {"COMET_MODE", "DISABLED"},
        {"NEPTUNE_MODE", "debug"},         {"CLEARML_OFFLINE_MODE", "1"},
        {"SWANLAB_MODE", "disabled"},      {"DISABLE_MLFLOW_INTEGRATION", "TRUE"},
        {"HF_HUB_DISABLE_TELEMETRY", "1"},
    };
    for (size_t i = 0; i < ST_COUNT(quiet); i++)
        setenv(quiet[i][0], quiet[i][1], 1);
    unsetenv("MLFLOW_TRACKING_URI");
    if (self->request->options.allow_network) {
        setenv("STEPTRACE_ALLOW_NETWORK", "1", 1);
    } else {
        unsetenv("STEPTRACE_ALLOW_NETWORK");
        setenv("HF_HUB_OFFLINE", "1", 1);
    }
    st_path path;
    st_path_set(path, "%s/tmp", self->scratch);
    setenv(ST_ENV_TMPDIR, getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", 1);
    setenv("TMPDIR", path, 1);
    setenv("STEPTRACE_SCRATCH", self->scratch, 1);
    /* LD_PRELOAD cannot hold a path with a space, which the installation's may have. */
    st_path_set(path, "%s/engine/isolate.so", self->scratch);
    st_job_prepend("LD_PRELOAD",
                   strpbrk(self->installation.isolation, " :") ? path : self->installation.isolation);
}

static void instruct(const launch *self, const st_rank_plan *rank)
{
    const st_request *request = self->request;
    st_path text;
    engine_path(text, self, "plan", rank);
    setenv(ST_ENV_PLAN, text, 1);
    engine_path(text, self, "log", rank);
    setenv(ST_ENV_LOG, text, 1);
    st_job_set_number(ST_ENV_LAST_STEP, request->last);
    st_job_set_number(ST_ENV_JUMP, self->kind.jump);
    st_job_set_number(ST_ENV_HOST_EVENTS, request->host_events);
    st_job_set_number(ST_ENV_TRAIL, request->trail);
    st_job_set_number(ST_ENV_DETERMINISTIC, self->kind.deterministic);
    st_path_set(text, "%" PRId64 "-%" PRId64, request->first, request->last);
    if (self->kind.hashed)
        setenv(ST_ENV_EVENTS, text, 1);
    st_job_set_number(ST_ENV_ON_STREAM, request->options.on_stream);
    /* The driver would wait for NCCL's kernels too, which may need a later call. The probe waits instead. */
    st_job_set_number("CUDA_LAUNCH_BLOCKING", !request->options.on_stream && self->plan->ranks.count == 1);
    if (request->fill != ST_FILL_AS_USUAL)
        st_job_set_number(ST_ENV_FILL, request->fill == ST_FILL_ONES ? UINT8_MAX : 0);
    st_job_set_number(ST_ENV_WATCH_CLOSELY, request->closely);
    st_job_set_number(ST_ENV_WATCH_UNDO, request->undo);
    engine_path(text, self, "watches", rank);
    if (request->watches && rank->number == request->rank)
        setenv(ST_ENV_WATCHES, text, 1);
    engine_path(text, self, "pulse", rank);
    if (self->plan->is_unfinished)
        setenv(ST_ENV_PULSE, text, 1);
    if (getenv("MASTER_PORT")) { /* no launcher runs, so rank 0 holds the rendezvous */
        setenv("MASTER_ADDR", "127.0.0.1", 1);
        st_job_set_number("MASTER_PORT", self->port);
        unsetenv("TORCHELASTIC_USE_AGENT_STORE");
    }
}

static char *const *put_under(const char *tool, char *const *command)
{
    char *quoted = st_quote((const char *const *)command);
    static char *words[] = {"/bin/sh", "-c", NULL, NULL};
    words[2] = st_format("exec %s %s", tool, quoted);
    free(quoted);
    return words;
}

static void become_rank(const launch *self, const st_rank_plan *rank)
{
    const st_replay_options *options = &self->request->options;
    st_supervision_enter_child(&self->supervision);
    st_path path;
    engine_path(path, self, "output", rank);
    int output =
        options->verbose ? STDERR_FILENO : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);

    st_job_clear_environment();
    st_apply_environment(&rank->launch);
    st_job_add_adapter(&self->installation);
    st_job_add_probe(&self->installation);
    isolate(self);
    instruct(self, rank);
    /* A command that the user gives runs where the user is. */
    const char *directory = options->command ? "." : st_recorded_directory(&rank->launch);
    char *const *command = options->command ? options->command : st_recorded_command(&rank->launch).items;
    command = options->under ? put_under(options->under, command) : command;
    if (chdir(directory) != 0) {
        dprintf(STDERR_FILENO, "cannot enter %s: %s\n", directory, strerror(errno));
    } else if (command[0]) {
        execvp(command[0], command);
        dprintf(STDERR_FILENO, "cannot run %s: %s\n", command[0], strerror(errno));
    }
    _exit(127);
}

/* Without a log, makes an empty pulse. */
static bool write_file(const launch *self, const char *what, const st_rank_plan *rank, const st_log *log,
                       st_error *error)
{
    st_path path;
    engine_path(path, self, what, rank);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = file >= 0 && (log ? st_frame_write(file, log) : ftruncate(file, sizeof(st_pulse)) == 0);
    if (file >= 0)
        close(file);
    return written || st_fail(error, "cannot write %s: %s", path, strerror(errno));
}

static bool write_plans(const launch *self, st_error *error)
{
    st_path path;
    st_path_set(path, "%s/engine/isolate.so", self->scratch);
    bool written = symlink(self->installation.isolation, path) == 0 ||
                   st_fail(error, "cannot write %s: %s", path, strerror(errno));
    for (size_t i = 0; written && i < self->plan->ranks.count; i++) {
        const st_rank_plan *rank = &self->plan->ranks.items[i];
        written =
            write_file(self, "plan", rank, &rank->points, error) &&
            write_file(self, "pulse", rank, NULL, error) &&
            (!self->request->watches || write_file(self, "watches", rank, self->request->watches, error));
    }
    return written;
}

static st_pulse read_pulse(const launch *self, const st_rank_plan *rank)
{
    st_path path;
    st_pulse pulse = {0};
    engine_path(path, self, "pulse", rank);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        st_read_at(file, &pulse, sizeof pulse, 0);
        close(file);
    }
    return pulse;
}

/* Step 0 is followed from the import of torch on, and the imports after that are silent for long. */
static bool is_warming_up(const launch *self, const st_pulse *pulse)
{
    double allowed = fmin(START_UP_MARGIN * self->plan->start_up, START_UP_SECONDS);
    return !pulse->time ||
           (!pulse->has_begun && (double)(st_steady_time() - self->began) / ST_SECOND < allowed);
}

/* A replay of a hang must end too, whether it falls silent or goes round in circles. */
static bool hangs_again(void *argument)
{
    launch *self = argument;
    const st_plan *plan = self->plan;
    int64_t latest = 0;
    for (size_t i = 0; plan->patience > 0 && i < plan->ranks.count; i++) {
        st_pulse pulse = read_pulse(self, &plan->ranks.items[i]);
        if (is_warming_up(self, &pulse))
            return false;
        latest = pulse.time > latest ? pulse.time : latest;
    }
    if (!latest)
        return false;
    self->first_beat = self->first_beat ? self->first_beat : latest;
    self->stalled = (double)(st_steady_time() - latest) / ST_SECOND > plan->patience;
    return self->stalled ||
           (double)(st_steady_time() - self->first_beat) / ST_SECOND >
               SLOWDOWN_LIMIT * (plan->seconds - plan->seconds_before) + BUSY_PATIENCES * plan->patience;
}

static bool run_ranks(launch *self, st_trial *trial, st_error *error)
{
    size_t count = self->plan->ranks.count;
    st_process *processes = st_allocate(count, sizeof *processes);
    size_t started = 0;
    fflush(NULL);
    for (pid_t id; started < count && (id = fork()) >= 0; started++) {
        if (id == 0)
            become_rank(self, &self->plan->ranks.items[started]);
        processes[started] = (st_process){.id = id, .running = true};
    }
    bool all = started == count || st_fail(error, "cannot start the replay: %s", strerror(errno));
    double limit = all ? START_UP_SECONDS + SLOWDOWN_LIMIT * self->plan->seconds : 0;
    trial->timed_out = !st_supervision_wait(&self->supervision, processes, started, limit, hangs_again, self);
    trial->stalled = self->stalled;
    for (size_t i = 0; i < started; i++)
        ST_ADD(trial->ranks, (st_rank_trial){.wait_status = processes[i].status});
    free(processes);
    return all;
}

static bool collect(const launch *self, const st_rank_plan *rank, st_rank_trial *result, st_error *error)
{
    st_path path;
    engine_path(path, self, "output", rank);
    st_read_tail(path, OUTPUT_LINES, &result->output);
    engine_path(path, self, "log", rank);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return st_fail(error,
                       "the job ended before it imported torch or called steptrace_init%s%s. Next: make the "
                       "job start here, or give "
                       "its command after --",
                       result->output.count ? ", with: " : "",
                       result->output.count ? result->output.items[result->output.count - 1] : "");
    bool read = st_frames_read(file, 0, &result->log, error) ||
                st_fail(error, "cannot read the replay's log: %s", error->text);
    close(file);
    st_pulse pulse = read_pulse(self, rank);
    st_settle_unfinished(&result->log, &pulse);
    const st_entry *gap = st_find_entry(&result->log, -1, STEPTRACE_GAP);
    return read && (!gap || st_fail(error, "the replay stopped: %s", st_log_text(&result->log, gap->error)));
}

bool st_trial_run(st_trial *trial, const st_plan *plan, const st_request *request, st_trial_kind kind,
                  st_error *error)
{
    *trial = (st_trial){0};
    launch self = {
        .plan = plan, .request = request, .kind = kind, .port = free_port(), .began = st_steady_time()};
    if (!st_installation_find(&self.installation, error))
        return false;
    st_supervision_begin(&self.supervision);
    bool ran =
        st_scratch_make(self.scratch, error) && write_plans(&self, error) && run_ranks(&self, trial, error);
    for (size_t i = 0; ran && i < plan->ranks.count; i++)
        ran = collect(&self, &plan->ranks.items[i], &trial->ranks.items[i], error);
    if (self.scratch[0]) {
        st_path path;
        st_path_set(path, "%s/refused", self.scratch);
        st_read_tail(path, OUTPUT_LINES, &trial->refused);
        st_scratch_remove(self.scratch);
    }
    st_supervision_end(&self.supervision);
    return ran;
}

void st_trial_free(st_trial *trial)
{
    for (size_t i = 0; i < trial->ranks.count; i++) {
        st_log_free(&trial->ranks.items[i].log);
        st_strings_free(&trial->ranks.items[i].output);
    }
    free(trial->ranks.items);
    st_strings_free(&trial->refused);
    *trial = (st_trial){0};
}
