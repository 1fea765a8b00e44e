#include "capture/recorder/recorder.h"

#include "base/process.h"
#include "base/text.h"
#include "capture/recorder/accounts.h"
#include "capture/recorder/launches.h"
#include "capture/recorder/watchdog.h"
#include "capture/warning.h"
#include "store/marks.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TICK_MS = 200,
    SUSPENDED_SECONDS = 1, /* a tick this late means that the machine or the whole job was suspended */
    ANSWER_SECONDS = 300
};

typedef struct {
    st_store store;
    st_recorder_options options;
    int listener;
    int command; /* reads as ended when the command has. It gets our id at the start and at the end. */
    bool command_ended, warned;
    st_clients clients;
    st_accounts accounts;
    st_watchdog watchdog;
} recorder;

static void warn(recorder *self, const st_error *error)
{
    if (!self->warned && st_warning_take(st_store_writer(&self->store)))
        st_say("%s. The job goes on.", error->text);
    self->warned = true;
}

static void note_lost_snapshot(recorder *self, st_client *of, const st_error *error)
{
    if (!of->has_gap)
        st_rank_mark_gap(&self->store, &of->rank, ST_GAP_DISK, of->vitals ? of->vitals->step : 0);
    of->has_gap = true;
    warn(self, error);
}

static void serve_accounts(recorder *self, st_client *from, st_message message, int slot)
{
    st_error error = {0};
    if (st_accounts_serve(&self->accounts, from, message, slot, &error))
        return;
    if (message.kind == ST_SNAPSHOT_READY || message.kind == ST_TENSOR_OFFERED)
        note_lost_snapshot(self, from, &error);
    else
        warn(self, &error);
}

static void greet(recorder *self, st_client *from, const st_message *hello)
{
    from->known = true;
    from->rank = (st_rank){.attempt = hello->attempt, .number = hello->rank};
    from->holding = st_budget_join(&self->accounts.budget, hello->attempt, hello->rank);
}

static void receive_vitals(recorder *self, st_client *from, int file)
{
    st_watchdog_admit(&self->watchdog, from, file);
    from->holding->vitals = from->vitals;
    if (from->vitals && from->vitals->ranks > from->holding->attempt->ranks)
        from->holding->attempt->ranks = from->vitals->ranks;
}

/* False once the rank is gone. */
static bool serve(recorder *self, st_client *from)
{
    st_message message;
    int slot = -1;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof slot)];
    struct iovec part = {&message, sizeof message};
    struct msghdr envelope = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t size = recvmsg(from->socket, &envelope, MSG_CMSG_CLOEXEC);
    if (size != sizeof message) /* a rank that dies with a reply unread resets once, ahead of its messages */
        return size < 0 && (errno == EINTR || errno == ECONNRESET);
    const struct cmsghdr *header = CMSG_FIRSTHDR(&envelope);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&slot, CMSG_DATA(header), sizeof slot);

    if (message.kind == ST_HELLO && !from->known) {
        greet(self, from, &message);
    } else if (st_accounts_take(message.kind) && from->known) {
        serve_accounts(self, from, message, slot);
    } else if (message.kind == ST_RING_READY && from->known && !from->ring) {
        from->ring = st_ring_map(slot);
    } else if (message.kind == ST_VITALS_READY && from->known && !from->vitals) {
        receive_vitals(self, from, slot);
    } else if (message.kind == ST_MEMORY_READY && from->memory < 0) {
        from->memory = slot;
        slot = -1;
    }
    if (slot >= 0)
        close(slot);
    return true;
}

static void admit(recorder *self)
{
    int socket = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    if (socket < 0)
        return;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        peer.uid != getuid()) {
        close(socket);
        return;
    }
    st_client *added = st_allocate(1, sizeof *added);
    *added = (st_client){.socket = socket, .process = peer.pid, .memory = -1};
    ST_ADD(self->clients, added);
}

static void dismiss(recorder *self, size_t index)
{
    st_client *gone = self->clients.items[index];
    st_error error = {0};
    if (gone->vitals) {
        gone->costs = gone->vitals->costs;
        st_budget_hear_anomalies(&self->accounts.budget);
        gone->holding->vitals = NULL;
    }
    if (!st_watchdog_dismiss(&self->watchdog, gone, &error))
        warn(self, &error);
    if (gone->known && !st_accounts_dismiss(&self->accounts, gone, &error))
        warn(self, &error);
    st_ring_unmap(gone->ring);
    close(gone->socket);
    if (gone->memory >= 0)
        close(gone->memory);
    st_rank_free(&gone->rank);
    free(gone);
    self->clients.items[index] = self->clients.items[--self->clients.count];
}

/* Returns how many descriptors had something to say. */
static int serve_all(recorder *self, int timeout)
{
    size_t count = self->clients.count;
    struct pollfd *watched = st_allocate(count + 2, sizeof *watched);
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = self->clients.items[i]->socket, .events = POLLIN};
    watched[count] = (struct pollfd){.fd = self->listener, .events = POLLIN};
    watched[count + 1] = (struct pollfd){.fd = self->command_ended ? -1 : self->command, .events = POLLIN};
    int ready = poll(watched, count + 2, timeout);
    for (size_t i = count; i-- > 0;)
        if (watched[i].revents && !serve(self, self->clients.items[i]))
            dismiss(self, i);
    if (watched[count].revents)
        admit(self);
    self->command_ended |= watched[count + 1].revents != 0;
    if (self->command_ended) /* its id may become another's */
        self->watchdog.family.command = -1;
    free(watched);
    return ready;
}

static void answer_command(const recorder *self)
{
    send(self->command, &(pid_t){getpid()}, sizeof(pid_t), MSG_NOSIGNAL);
}

static void release_command(recorder *self)
{
    if (self->command < 0)
        return;
    answer_command(self);
    close(self->command);
    self->command = -1;
}

/* Time in which the job was not allowed to run is no hang. */
static void excuse_suspension(recorder *self, bool overslept)
{
    st_watchdog *watchdog = &self->watchdog;
    if (watchdog->hang_timeout > 0 && (overslept || st_process_is_stopped(watchdog->family.command)))
        watchdog->progressed_at = (double)st_steady_time() / ST_SECOND;
}

static void run(recorder *self)
{
    for (;;) {
        bool ending = self->command_ended && self->clients.count == 0;
        int64_t began = st_steady_time();
        bool is_idle = serve_all(self, ending ? 0 : TICK_MS) == 0;
        excuse_suspension(self, st_steady_time() - began > (int64_t)SUSPENDED_SECONDS * ST_SECOND);
        if (is_idle && ending)
            return;
        if (is_idle && self->command_ended) /* ranks go on in the background */
            release_command(self);
        st_accounts_tick(&self->accounts, &self->clients);
        st_error error = {0};
        if (!st_watchdog_tick(&self->watchdog, &self->clients, is_idle, &error))
            warn(self, &error);
    }
}

static void detach_and_run(recorder *self)
{
    self->accounts =
        (st_accounts){.budget = {.store = &self->store, .most_snapshots = self->options.most_snapshots},
                      .memory_budget = self->options.memory_budget,
                      .overhead_budget = self->options.overhead_budget};
    self->watchdog = (st_watchdog){.store = &self->store,
                                   .hang_timeout = self->options.hang_timeout,
                                   .kill_on_hang = self->options.kill_on_hang,
                                   .family.command = getppid()};
    /* Launchers and terminals signal whole process groups, so leave the session. */
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    const int ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ, SIGTSTP};
    for (size_t i = 0; i < ST_COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    /* The trace may be moved, or removed and its path given to another run. */
    if (chdir(self->store.root) != 0)
        _exit(0);
    st_path_set(self->store.root, ".");
    listen(self->listener, SOMAXCONN); /* again, since ranks are told who did so last */
    answer_command(self);
    run(self);
    st_watchdog_finish(&self->watchdog);
    release_command(self);
    _exit(0);
}

/* True if it answered. A stopped recorder is woken, since nothing else would ever end it. */
static bool await_answer(st_recorder *handle)
{
    int64_t deadline = st_steady_time() + (int64_t)ANSWER_SECONDS * ST_SECOND;
    struct pollfd answer = {.fd = handle->socket, .events = POLLIN};
    while (poll(&answer, 1, TICK_MS) <= 0) {
        if (st_steady_time() > deadline)
            return false;
        if (handle->id > 0 && st_process_is_stopped(handle->id))
            kill(handle->id, SIGCONT);
    }
    handle->is_gone = recv(handle->socket, &handle->id, sizeof(pid_t), MSG_WAITALL) != sizeof(pid_t);
    return !handle->is_gone;
}

st_recorder st_recorder_start(const st_store *store, const st_recorder_options *options, int lock)
{
    struct sockaddr_un address;
    socklen_t size = st_recorder_address(&address, st_store_writer(store));
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int pair[2] = {-1, -1};
    pid_t child = -1;
    if (listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 &&
        listen(listener, SOMAXCONN) == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0)
        child = fork();
    if (child == 0) {
        close(lock);
        close(pair[0]);
        detach_and_run(&(recorder){*store, *options, .listener = listener, .command = pair[1]});
    }
    st_recorder started = {.socket = pair[0], .is_gone = child < 0};
    int cause = errno;
    close(listener);
    close(pair[1]);
    if (child < 0 && st_warning_take(st_store_writer(store)))
        st_say("cannot start the recorder: %s. The job runs without snapshots.", strerror(cause));
    if (child > 0) {
        waitpid(child, NULL, 0);
        await_answer(&started);
    }
    return started;
}

bool st_recorder_finish(st_recorder *handle)
{
    shutdown(handle->socket, SHUT_WR);
    bool finished = !handle->is_gone && await_answer(handle);
    close(handle->socket);
    return finished;
}
