#include "replay/fleet.h"

#include "base/text.h"
#include "replay/ticket.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first node may wait in a scheduler's queue for any time, but the others start with it. */
enum {
    LATECOMER_SECONDS = 120,
    LEAVING_SECONDS = 20,
    TICK_MS = 200,
    SHORT_TICK_MS = 10
};

typedef struct {
    st_fleet *fleet;
    const st_replay_options *options;
    st_ticket ticket;
    struct pollfd listeners[2];
    size_t expected;
    int64_t last_arrival;
} reception;

static bool open_doors(reception *self, const char *scratch, st_error *error)
{
    uint64_t random[2];
    st_path_set(self->ticket.directory, "%s", scratch);
    self->listeners[0] = (struct pollfd){.fd = st_listen_at(scratch), .events = POLLIN};
    self->listeners[1] = (struct pollfd){.fd = st_listen(&self->ticket.contact), .events = POLLIN};
    if (self->listeners[1].fd < 0 || getrandom(random, sizeof random, 0) != sizeof random)
        return st_fail(error, "cannot listen for the nodes: %s. Next: leave out --launcher", strerror(errno));
    snprintf(self->ticket.key, ST_KEY_SIZE, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    return true;
}

static void become_launcher(const char *line, const st_supervision *supervision)
{
    st_supervision_enter_child(supervision);
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* so that it can cancel its tasks */
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", line, NULL);
    _exit(127);
}

static bool launch(reception *self, const st_supervision *supervision, st_error *error)
{
    st_path program;
    if (!realpath("/proc/self/exe", program))
        return st_fail(error, "cannot find the steptrace command's own path: %s", strerror(errno));
    char *ticket = st_ticket_format(&self->ticket);
    char *command = st_quote((const char *[]){program, "node", ticket, NULL});
    char *line = st_format("%s %s", self->options->launcher, command);
    fflush(NULL);
    pid_t id = fork();
    if (id == 0)
        become_launcher(line, supervision);
    self->fleet->launcher = (st_process){.id = id, .running = id > 0};
    free(line);
    free(command);
    free(ticket);
    return id > 0 || st_fail(error, "cannot start the launcher: %s", strerror(errno));
}

/* There is a connection for each node. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static bool is_running(st_process *launcher)
{
    launcher->running = launcher->running && waitpid(launcher->id, &launcher->status, WNOHANG) == 0;
    return launcher->running;
}

#define END_TEXT(text) ((text)[sizeof(text) - 1] = '\0')

/* Whoever lacks the key is no node, and is ignored. */
static bool admit(reception *self, int listener, st_error *error)
{
    st_fleet_node node = {.channel.socket = st_greet(listener, self->ticket.key)};
    st_hello *hello = &node.hello;
    if (node.channel.socket < 0)
        return true;
    if (recv(node.channel.socket, hello, sizeof *hello, MSG_WAITALL) != sizeof *hello ||
        memcmp(hello->key, self->ticket.key, ST_KEY_SIZE) != 0) {
        close(node.channel.socket);
        return true;
    }
    END_TEXT(hello->version), END_TEXT(hello->host), END_TEXT(hello->machine), END_TEXT(hello->scratch);
    ST_ADD(self->fleet->nodes, node);
    self->last_arrival = st_steady_time();
    if (!self->options->nodes && hello->task.count > 0)
        self->expected = (size_t)hello->task.count;
    return strcmp(hello->version, STEPTRACE_VERSION) == 0 ||
           st_fail(error,
                   "%s has steptrace %s, and this is " STEPTRACE_VERSION
                   ". Next: install the same on every node",
                   hello->host, hello->version);
}

static bool check_hope(reception *self, st_error *error)
{
    st_fleet *fleet = self->fleet;
    if (st_is_interrupted())
        return st_fail(error, "interrupted");
    if (!is_running(&fleet->launcher))
        return st_fail(error,
                       "the launcher ended with status %d when %zu of %zu nodes had joined. Next: check that "
                       "`%s steptrace --version` runs once on each node, and waits for it",
                       WIFSIGNALED(fleet->launcher.status) ? 128 + WTERMSIG(fleet->launcher.status)
                                                           : WEXITSTATUS(fleet->launcher.status),
                       fleet->nodes.count, self->expected, self->options->launcher);
    return !self->last_arrival ||
           st_steady_time() - self->last_arrival < (int64_t)LATECOMER_SECONDS * ST_SECOND ||
           st_fail(error, "only %zu of %zu nodes joined. Next: say with --nodes how many the launcher starts",
                   fleet->nodes.count, self->expected);
}

static bool await_nodes(reception *self, st_error *error)
{
    const st_fleet *fleet = self->fleet;
    while (fleet->nodes.count < self->expected) {
        if (poll(self->listeners, ST_COUNT(self->listeners), TICK_MS) <= 0) {
            if (!check_hope(self, error))
                return false;
            continue;
        }
        if (!admit(self, self->listeners[self->listeners[0].revents ? 0 : 1].fd, error))
            return false;
    }
    return true;
}

static int compare_nodes(const void *first, const void *second)
{
    const st_hello *a = &((const st_fleet_node *)first)->hello;
    const st_hello *b = &((const st_fleet_node *)second)->hello;
    if (a->task.index != b->task.index)
        return a->task.index > b->task.index ? 1 : -1;
    int order = strverscmp(a->host, b->host);
    return order ? order : memcmp(a->door.hosts, b->door.hosts, sizeof a->door.hosts);
}

bool st_fleet_open(st_fleet *fleet, const st_replay_options *options, size_t likely, const char *scratch,
                   const st_supervision *supervision, st_error *error)
{
    *fleet = (st_fleet){0};
    reception self = {fleet, options, .expected = options->nodes ? (size_t)options->nodes : likely};
    fleet->is_complete = open_doors(&self, scratch, error) && launch(&self, supervision, error);
    allow_many_files();
    fleet->is_complete = fleet->is_complete && await_nodes(&self, error);
    for (size_t i = 0; i < ST_COUNT(self.listeners); i++)
        if (self.listeners[i].fd >= 0)
            close(self.listeners[i].fd);
    if (fleet->nodes.count)
        qsort(fleet->nodes.items, fleet->nodes.count, sizeof *fleet->nodes.items, compare_nodes);
    for (size_t i = 0; i < fleet->nodes.count; i++)
        fleet->nodes.items[i].channel.peer = fleet->nodes.items[i].hello.host;
    return fleet->is_complete;
}

/* The launcher's orphans are this process's children, and may be nodes that are still cleaning up. */
static bool await_children(void)
{
    int64_t deadline = st_steady_time() + (int64_t)LEAVING_SECONDS * ST_SECOND;
    for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (st_steady_time() > deadline)
            return false;
        if (child == 0)
            poll(NULL, 0, SHORT_TICK_MS);
    }
    return true;
}

void st_fleet_close(st_fleet *fleet)
{
    for (size_t i = 0; i < fleet->nodes.count; i++)
        close(fleet->nodes.items[i].channel.socket);
    free(fleet->nodes.items);
    if (fleet->launcher.id <= 0 || (fleet->is_complete && await_children()))
        return;
    kill(-fleet->launcher.id, SIGTERM);
    await_children();
    st_end_descendants();
}
