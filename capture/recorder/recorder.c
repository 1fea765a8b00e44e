#include "capture/recorder/recorder.h"

#include "base/layout.h"
#include "capture/recorder/launches.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TICK_MS = 500,
    FINISH_WAIT_MS = 300000
};

typedef struct {
    int socket;
    pid_t process;
    bool known; /* it has said hello */
    st_rank rank;
    st_shelf shelf;
    const st_ring *ring;
} client;

typedef struct {
    st_store store;
    st_recorder_options options;
    int listener;
    int command; /* reads as ended when the command has; closing it lets the command return */
    bool command_ended, stalled, warned;
    ST_ARRAY(client) clients;
} recorder;

static void warn(recorder *self, const st_error *error)
{
    if (!self->warned)
        dprintf(STDERR_FILENO, "steptrace: %s. The job goes on.\n", error->text);
    self->warned = true;
}

/* The last spool is still being written unless the rank is gone. */
static void finish_spools(recorder *self, client *from, bool gone)
{
    st_error error = {0};
    st_rank *rank = &from->rank;
    bool finished = st_rank_list(&self->store, rank, &error);
    for (size_t i = 0; finished && i + !gone < rank->segments.count; i++)
        if (rank->segments.items[i].is_spool)
            finished = st_segment_finish(&self->store, rank, rank->segments.items[i], &error);
    if (!finished)
        warn(self, &error);
}

static void store_snapshot(recorder *self, client *from, const st_message *message, int slot)
{
    st_error error = {0};
    st_shelf_limits limits = self->options.snapshots;
    limits.bytes /= self->clients.count;
    if (!st_shelf_add(&from->shelf, &self->store, &from->rank, slot, message->frame_offset, limits,
                      message->first_anomaly, &error))
        warn(self, &error);
    st_message reply = {.kind = ST_SLOT_FREE, .slot = message->slot};
    send(from->socket, &reply, sizeof reply, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void save_ring(recorder *self, const client *from)
{
    st_error error = {0};
    if (from->ring && !st_ring_save(from->ring, &self->store, &from->rank, &error))
        warn(self, &error);
}

/* False once the rank is gone. */
static bool serve(recorder *self, client *from)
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
        from->known = true;
        from->rank = (st_rank){.attempt = message.attempt, .number = message.rank};
    } else if (message.kind == ST_SPOOL_CLOSED && from->known) {
        finish_spools(self, from, false);
    } else if (message.kind == ST_SNAPSHOT_READY && from->known) {
        store_snapshot(self, from, &message, slot);
    } else if (message.kind == ST_RING_READY && from->known && !from->ring) {
        from->ring = st_ring_map(slot);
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
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == getuid())
        ST_ADD(self->clients, ((client){.socket = socket, .process = peer.pid}));
    else
        close(socket);
}

static void dismiss(recorder *self, size_t index)
{
    client *gone = &self->clients.items[index];
    if (gone->known)
        finish_spools(self, gone, true);
    save_ring(self, gone);
    st_ring_unmap(gone->ring);
    close(gone->socket);
    st_rank_free(&gone->rank);
    st_shelf_free(&gone->shelf);
    *gone = self->clients.items[--self->clients.count];
}

/* Seconds since any rank last logged anything. */
static double idle_time(recorder *self)
{
    int64_t latest = 0;
    for (size_t i = 0; i < self->clients.count; i++) {
        st_rank *rank = &self->clients.items[i].rank;
        st_error ignored = {0};
        st_path name;
        st_path path;
        struct stat status;
        if (!self->clients.items[i].known || !st_rank_list(&self->store, rank, &ignored) ||
            !rank->segments.count)
            return 0;
        st_segment_name(name, rank, rank->segments.items[rank->segments.count - 1]);
        /* A rank that has stopped recording marks its last spool read-only. */
        if (!st_path_set(path, "%s/%s", self->store.root, name) || stat(path, &status) != 0 ||
            !(status.st_mode & S_IWUSR))
            return 0;
        int64_t changed = status.st_mtim.tv_sec * ST_SECOND + status.st_mtim.tv_nsec;
        latest = changed > latest ? changed : latest;
    }
    return (double)(st_wall_time() - latest) / ST_SECOND;
}

static void watch_for_hang(recorder *self)
{
    bool stalled = idle_time(self) > self->options.hang_timeout;
    if (stalled == self->stalled)
        return;
    self->stalled = stalled;
    if (!stalled) {
        st_path path;
        if (st_path_set(path, "%s/" ST_STALL_FILE, self->store.root))
            unlink(path);
        return;
    }
    for (size_t i = 0; i < self->clients.count; i++)
        save_ring(self, &self->clients.items[i]);
    st_log stall = {0};
    st_error error = {0};
    st_log_add_entry(&stall, (st_entry){.kind = STEPTRACE_STALL, .time = st_wall_time()});
    if (!st_file_write(&self->store, ST_STALL_FILE, &stall, NULL, true, &error))
        warn(self, &error);
    st_log_free(&stall);
    dprintf(STDERR_FILENO, "steptrace: no progress for %g s, so the job counts as hung. %s\n",
            self->options.hang_timeout, self->options.kill_on_hang ? "Ending it." : "It is left running.");
    for (size_t i = 0; self->options.kill_on_hang && i < self->clients.count; i++)
        if (self->clients.items[i].process > 0) /* 0 if it is in a namespace that we cannot see */
            kill(self->clients.items[i].process, SIGKILL);
}

/* Returns how many descriptors had something to say. */
static int serve_all(recorder *self, int timeout)
{
    size_t count = self->clients.count;
    struct pollfd *watched = st_allocate(count + 2, sizeof *watched);
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = self->clients.items[i].socket, .events = POLLIN};
    watched[count] = (struct pollfd){.fd = self->listener, .events = POLLIN};
    watched[count + 1] = (struct pollfd){.fd = self->command_ended ? -1 : self->command, .events = POLLIN};
    int ready = poll(watched, count + 2, timeout);
    for (size_t i = count; i-- > 0;)
        if (watched[i].revents && !serve(self, &self->clients.items[i]))
            dismiss(self, i);
    if (watched[count].revents)
        admit(self);
    self->command_ended |= watched[count + 1].revents != 0;
    free(watched);
    return ready;
}

static void run(recorder *self)
{
    for (;;) {
        bool ending = self->command_ended && self->clients.count == 0;
        if (serve_all(self, ending ? 0 : TICK_MS) != 0)
            continue;
        if (ending)
            return;
        if (self->command_ended && self->command >= 0) { /* ranks go on in the background */
            close(self->command);
            self->command = -1;
        }
        if (self->options.hang_timeout > 0 && self->clients.count)
            watch_for_hang(self);
    }
}

static void detach_and_run(recorder *self)
{
    /* Launchers and terminals signal whole process groups, so leave the session. */
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    const int ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ};
    for (size_t i = 0; i < ST_COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    run(self);
    _exit(0);
}

int st_recorder_start(const st_store *store, const st_recorder_options *options, int lock, st_error *error)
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
    if (child < 0) {
        st_error_set(error, "cannot start the recorder: %s", strerror(errno));
        close(pair[0]);
        pair[0] = -1;
    } else {
        waitpid(child, NULL, 0);
    }
    close(listener);
    close(pair[1]);
    return pair[0];
}

void st_recorder_finish(int handle)
{
    shutdown(handle, SHUT_WR);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = handle, .events = POLLIN}, 1, FINISH_WAIT_MS));
    close(handle);
}
