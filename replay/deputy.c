#include "replay/deputy.h"

#include "replay/channel.h"
#include "replay/crew.h"
#include "replay/fetch.h"
#include "replay/scratch.h"
#include "replay/ticket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The command decides when a trial has taken too long. */
static const double no_limit = 1e9;

typedef struct {
    st_ticket ticket;
    st_channel channel;
    st_supervision supervision;
    st_hello hello;
    int door;
    st_assignment assignment;
    st_crew crew;
} deputy;

static void name_machine(st_hello *hello)
{
    char boot[40] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || !fgets(boot, sizeof boot, file))
        snprintf(boot, sizeof boot, "%.39s", hello->host);
    if (file)
        fclose(file);
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    snprintf(hello->machine, sizeof hello->machine, "%s %ju", boot, (uintmax_t)network.st_ino);
}

static bool join(deputy *self, st_error *error)
{
    st_hello *hello = &self->hello;
    memcpy(hello->key, self->ticket.key, sizeof hello->key);
    snprintf(hello->version, sizeof hello->version, "%s", STEPTRACE_VERSION);
    gethostname(hello->host, sizeof hello->host - 1);
    name_machine(hello);
    hello->task = st_scheduled_task();
    if ((self->door = st_listen(&hello->door)) < 0)
        return st_fail(error, "cannot listen on %s: %s. Next: check its network", hello->host,
                       strerror(errno));
    hello->free_port = st_free_port();
    int link = st_dial_at(self->ticket.directory, self->ticket.key);
    self->channel.socket = link = link >= 0 ? link : st_dial(&self->ticket.contact, self->ticket.key);
    return (link >= 0 && send(link, hello, sizeof *hello, MSG_NOSIGNAL) == sizeof *hello) ||
           st_fail(error,
                   "%s cannot reach the command that started it, on port %u. Next: run that on a machine "
                   "which the "
                   "nodes can connect to, and say with --nodes how many there are",
                   hello->host, self->ticket.contact.port);
}

/* Tells the ranks of other machines which ports here are the replay's. It ends with this node's ranks. */
static void keep_door(const deputy *self)
{
    st_supervision_enter_child(&self->supervision);
    close(self->channel.socket);
    for (;;) {
        int visitor = st_greet(self->door, self->ticket.key);
        st_port_question question;
        if (visitor < 0)
            continue;
        if (recv(visitor, &question, sizeof question, MSG_WAITALL) == sizeof question) {
            char answer = (char)st_port_is_ours(&(st_ports){self->crew.scratch, fopen},
                                                question.is_udp ? "udp" : "tcp", question.port, false);
            send(visitor, &answer, 1, MSG_NOSIGNAL);
        }
        close(visitor);
    }
}

static bool open_door(deputy *self, st_error *error)
{
    st_path path;
    st_path_set(path, "%s/" ST_DOORS_FILE, self->hello.scratch);
    if (!st_receive_file(&self->channel, path, error))
        return false;
    pid_t keeper = fork();
    if (keeper == 0)
        keep_door(self);
    close(self->door);
    self->door = -1;
    return keeper > 0 || st_fail(error, "cannot start the replay: %s", strerror(errno));
}

static bool take_order(deputy *self, st_error *error)
{
    st_log points = {0};
    st_log watches = {0};
    st_order order = {.points = &points};
    st_path bytes;
    st_path_set(bytes, "%s/engine/bytes", self->hello.scratch);
    bool taken = st_receive_log(&self->channel, &order.log, bytes, error) &&
                 st_receive_log(&self->channel, &points, bytes, error);
    order.watches = st_order_figure(&order.log, "has_watches") ? &watches : NULL;
    taken = taken && (!order.watches || st_receive_log(&self->channel, &watches, bytes, error)) &&
            st_crew_add(&self->crew, &order, error);
    st_log_free(&order.log);
    st_log_free(&points);
    st_log_free(&watches);
    return taken;
}

/* A connection to another machine shows which of its addresses, and of this one's, the ranks can use. */
static bool meet(deputy *self, st_error *error)
{
    const st_assignment *assignment = &self->assignment;
    st_meeting *meeting = &self->crew.meeting;
    *meeting = st_meeting_here(assignment->all_ranks, assignment->rendezvous_port);
    if (assignment->holds_rendezvous)
        st_crew_expect_port(&self->crew, meeting->port);
    if (!assignment->neighbour.port)
        return true;
    int link = st_dial(&assignment->neighbour, self->ticket.key);
    if (link < 0)
        return st_fail(
            error, "another node cannot be reached at any of its addresses. Next: give the launcher nodes "
                   "that can connect to each other");
    struct sockaddr_storage own = {0};
    struct sockaddr_storage other = {0};
    getsockname(link, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    getpeername(link, (struct sockaddr *)&other, &(socklen_t){sizeof other});
    close(link);
    st_host_text(meeting->address,
                 st_host_of((struct sockaddr *)(assignment->holds_rendezvous ? &own : &other)));
    st_interface_of(meeting->interface, st_host_of((struct sockaddr *)&own));
    return true;
}

static bool prepare(deputy *self, st_error *error)
{
    st_assignment *assignment = &self->assignment;
    if (!st_receive(&self->channel, ST_ASSIGNMENT, assignment, sizeof *assignment, error))
        return false;
    if (access(assignment->scratch, W_OK) != 0)
        return st_fail(error, "its tasks do not see each other's %s. Next: start one task on each node",
                       assignment->scratch);
    bool ready = st_crew_begin(&self->crew, assignment->scratch, error) && open_door(self, error);
    for (size_t i = 0; ready && i < assignment->ranks; i++)
        ready = take_order(self, error);
    return ready && st_receive(&self->channel, ST_MEET, NULL, 0, error) && meet(self, error) &&
           st_send(&self->channel, ST_READY, NULL, 0, error) &&
           st_receive(&self->channel, ST_START, NULL, 0, error);
}

static bool send_progress(const deputy *self, st_node_progress progress, st_error *error)
{
    int64_t beat = st_crew_latest_beat(&self->crew);
    progress.silence = beat ? st_steady_time() - beat : -1;
    for (size_t i = 0; i < self->crew.processes.count; i++)
        progress.any_ended |= progress.is_last || !self->crew.processes.items[i].running;
    return st_send(&self->channel, ST_PROGRESS, &progress, sizeof progress, error);
}

/* All that the command can have to say now is to stop, or nothing more. */
static bool is_recalled(void *argument)
{
    const deputy *self = argument;
    st_error ignored = {0};
    return st_has_news(&self->channel) || !send_progress(self, (st_node_progress){0}, &ignored);
}

static bool send_results(const deputy *self, st_error *error)
{
    static const char *const files[] = ST_RESULT_FILES;
    const st_crew *crew = &self->crew;
    st_path path;
    bool sent = true;
    for (size_t rank = 0; sent && rank < crew->processes.count; rank++) {
        sent = st_send(&self->channel, ST_STATUS, &crew->processes.items[rank].status, sizeof(int), error);
        for (size_t i = 0; sent && i < ST_COUNT(files); i++) {
            st_scratch_file(path, crew->scratch, files[i],
                            st_order_figure(&crew->orders.items[rank], "rank"));
            sent = st_send_file(&self->channel, path,
                                strcmp(files[i], "output") == 0 ? ST_TAIL_BYTES : UINT64_MAX, error);
        }
    }
    st_path_set(path, "%s/refused", crew->scratch);
    sent = sent && st_send_file(&self->channel, path, ST_TAIL_BYTES, error);
    st_path_set(path, "%s/" ST_HIDDEN_CHECKPOINT, crew->scratch);
    return sent && st_send_file(&self->channel, path, ST_TAIL_BYTES, error);
}

static bool run_trial(deputy *self, st_error *error)
{
    st_crew *crew = &self->crew;
    bool started = prepare(self, error) && st_crew_start(crew, &self->supervision, error);
    bool ended = st_supervision_wait(&self->supervision, crew->processes.items, crew->processes.count,
                                     started ? no_limit : 0, is_recalled, self);
    return started && !self->supervision.interruption &&
           send_progress(self, (st_node_progress){.is_last = true, .timed_out = !ended}, error) &&
           send_results(self, error);
}

/* Other nodes on this machine may be using the scratch directory until the command leaves. */
static void await_dismissal(const deputy *self)
{
    st_error ignored = {0};
    while (st_receive(&self->channel, ST_STOP, NULL, 0, &ignored))
        continue;
}

static void serve(deputy *self)
{
    st_error error = {0};
    if (st_peek(&self->channel) == ST_SEARCH ? st_fetch_serve(&self->channel, &error)
                                             : run_trial(self, &error))
        await_dismissal(self);
    else if (!self->supervision.interruption)
        st_send(&self->channel, ST_TROUBLE, error.text, strlen(error.text), &(st_error){0});
}

bool st_deputy_serve(const char *ticket, st_error *error)
{
    deputy self = {.channel = {-1, "the command"}, .door = -1};
    if (!st_ticket_parse(&self.ticket, ticket))
        return st_fail(error,
                       "that is not a ticket. Next: let steptrace replay --launcher start this command");
    st_supervision_begin(&self.supervision);
    bool joined = st_scratch_make(self.hello.scratch, error) && join(&self, error);
    if (joined)
        serve(&self);
    st_crew_free(&self.crew);
    if (self.hello.scratch[0])
        st_scratch_remove(self.hello.scratch);
    close(self.channel.socket);
    close(self.door);
    st_supervision_end(&self.supervision);
    return joined;
}
