#include "replay/crew.h"

#include "base/frame.h"
#include "replay/isolate/ports.h"
#include "replay/scratch.h"
#include "replay/surroundings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    START_UP_MARGIN = 4
};

/* LD_PRELOAD cannot hold a path with a space, which the installation's may have, and TMPDIR too. What is
 * listed as the job's shared memory is removed with the scratch directory. */
static bool link_isolation(st_crew *crew, st_error *error)
{
    st_path link;
    st_path_set(link, "%s/engine/isolate.so", crew->scratch);
    if (strpbrk(link, " :")) {
        st_path_set(link, "%s/shared-memory", crew->scratch);
        mkdir(link, 0700);
        st_path_set(link, "%s/shared-memory/%s.so", crew->scratch, basename(crew->scratch));
        mkdir(link, 0700);
        st_path_set(link, "/dev/shm/%s.so", basename(crew->scratch));
    }
    if (symlink(crew->installation.isolation, link) != 0 && errno != EEXIST)
        return st_fail(error, "cannot write %s: %s", link, strerror(errno));
    return st_path_set(crew->installation.isolation, "%s", link);
}

bool st_crew_begin(st_crew *crew, const char *scratch, st_error *error)
{
    *crew = (st_crew){.scratch = scratch};
    return st_installation_find(&crew->installation, error) &&
           (!strpbrk(crew->installation.isolation, " :") || link_isolation(crew, error));
}

void st_crew_free(st_crew *crew)
{
    for (size_t i = 0; i < crew->orders.count; i++)
        st_log_free(&crew->orders.items[i]);
    free(crew->orders.items);
    free(crew->processes.items);
}

/* Without a log, makes an empty pulse. */
static bool write_file(const st_crew *crew, const char *what, int64_t rank, const st_log *log,
                       st_error *error)
{
    st_path path;
    st_scratch_file(path, crew->scratch, what, rank);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = file >= 0 && (log ? st_frame_write(file, log) : ftruncate(file, sizeof(st_pulse)) == 0);
    if (file >= 0)
        close(file);
    return written || st_fail(error, "cannot write %s: %s", path, strerror(errno));
}

bool st_crew_add(st_crew *crew, st_order *order, st_error *error)
{
    int64_t rank = st_order_figure(&order->log, "rank");
    ST_ADD(crew->orders, order->log);
    order->log = (st_log){0};
    return write_file(crew, "plan", rank, order->points, error) &&
           write_file(crew, "pulse", rank, NULL, error) &&
           (!order->watches || write_file(crew, "watches", rank, order->watches, error));
}

void st_crew_expect_port(const st_crew *crew, unsigned port)
{
    st_path path;
    st_path_set(path, "%s/" ST_SOCKET_FACTS "/tcp-%u", crew->scratch, port);
    st_make_parents(path);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0)
        close(file);
}

static void isolate(const st_crew *crew, bool allows_network)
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
    if (allows_network) {
        setenv("STEPTRACE_ALLOW_NETWORK", "1", 1);
    } else {
        unsetenv("STEPTRACE_ALLOW_NETWORK");
        setenv("HF_HUB_OFFLINE", "1", 1);
    }
    st_path path;
    st_path_set(path, "%s/tmp", crew->scratch);
    const char *temporary = getenv("TMPDIR");
    setenv(ST_ENV_TMPDIR, temporary ? temporary : "/tmp", 1);
    setenv("TMPDIR", path, 1);
    setenv("STEPTRACE_SCRATCH", crew->scratch, 1);
    st_job_prepend("LD_PRELOAD", crew->installation.isolation);
}

static void name_file(const st_crew *crew, const st_log *order, const char *variable, const char *what)
{
    st_path path;
    st_scratch_file(path, crew->scratch, what, st_order_figure(order, "rank"));
    setenv(variable, path, 1);
}

static bool shared_host(const st_crew *crew, size_t first, size_t second)
{
    char *a = st_recorded_setting(&crew->orders.items[first], "host");
    char *b = st_recorded_setting(&crew->orders.items[second], "host");
    bool same = strcmp(a, b) == 0;
    free(a);
    free(b);
    return same;
}

/* Ranks of several hosts keep their LOCAL_RANK, on which seeds and branches may depend, so each host's get
 * GPUs of their own. NULL if that is not needed or not possible. */
static char *share_gpus(const st_crew *crew, size_t index)
{
    size_t first = index;
    size_t end = index + 1;
    while (first > 0 && shared_host(crew, first - 1, index))
        first--;
    while (end < crew->orders.count && shared_host(crew, end, index))
        end++;
    return end - first < crew->orders.count ? st_gpu_share(first, end - first, crew->orders.count) : NULL;
}

static void set_environment(const st_crew *crew, size_t index)
{
    const st_log *order = &crew->orders.items[index];
    char *gpus = share_gpus(crew, index);
    st_job_clear_environment();
    st_apply_environment(order);
    if (gpus)
        setenv("CUDA_VISIBLE_DEVICES", gpus, 1);
    free(gpus);
    st_job_add_adapter(&crew->installation);
    st_job_add_probe(&crew->installation);
    isolate(crew, st_order_figure(order, "allows_network"));
    st_meeting_apply(&crew->meeting);
    st_order_set_variables(order);
    name_file(crew, order, ST_ENV_PLAN, "plan");
    name_file(crew, order, ST_ENV_LOG, "log");
    name_file(crew, order, ST_ENV_PAYLOADS, "payloads");
    if (st_order_figure(order, "has_watches"))
        name_file(crew, order, ST_ENV_WATCHES, "watches");
    if (st_order_figure(order, "has_pulse"))
        name_file(crew, order, ST_ENV_PULSE, "pulse");
}

static void become_rank(const st_crew *crew, size_t index)
{
    const st_log *order = &crew->orders.items[index];
    st_path path;
    st_scratch_file(path, crew->scratch, "output", st_order_figure(order, "rank"));
    bool is_attended = st_order_figure(order, "attended");
    int output = is_attended || st_order_figure(order, "verbose")
                     ? STDERR_FILENO
                     : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (!is_attended)
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    set_environment(crew, index);
    if (st_order_figure(order, "free_tool")) {
        char own[32];
        snprintf(own, sizeof own, "%d", getpid());
        setenv("STEPTRACE_TOOL", own, 1);
    }
    st_order_execute(order);
    _exit(127);
}

bool st_crew_start(st_crew *crew, const st_supervision *supervision, st_error *error)
{
    fflush(NULL);
    for (size_t i = 0; i < crew->orders.count; i++) {
        const st_log *order = &crew->orders.items[i];
        st_process process = {.id = fork(),
                              .running = true,
                              .unhurried = st_order_figure(order, "unhurried"),
                              .attended = st_order_figure(order, "attended")};
        if (process.id < 0)
            return st_fail(error, "cannot start the replay: %s", strerror(errno));
        if (process.id == 0) {
            (process.attended ? st_supervision_enter_attended : st_supervision_enter_child)(supervision);
            become_rank(crew, i);
        }
        ST_ADD(crew->processes, process);
    }
    return true;
}

st_pulse st_read_pulse(const char *scratch, int64_t rank)
{
    st_path path;
    st_pulse pulse = {0};
    st_scratch_file(path, scratch, "pulse", rank);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        st_read_at(file, &pulse, sizeof pulse, 0);
        close(file);
    }
    return pulse;
}

/* Step 0 is followed from the import of torch on, and the imports after that are silent for long. */
static bool is_warming_up(const st_log *order, const st_pulse *pulse)
{
    int64_t allowed = START_UP_MARGIN * st_order_figure(order, "start_up");
    return !pulse->time || (!pulse->has_begun && st_steady_time() - pulse->time < allowed);
}

int64_t st_crew_latest_beat(const st_crew *crew)
{
    int64_t latest = 0;
    for (size_t i = 0; i < crew->orders.count; i++) {
        const st_log *order = &crew->orders.items[i];
        st_pulse pulse = st_read_pulse(crew->scratch, st_order_figure(order, "rank"));
        if (is_warming_up(order, &pulse))
            return 0;
        latest = pulse.time > latest ? pulse.time : latest;
    }
    return latest;
}
