#include "capture/recorder/taker.h"

#include "base/frame.h"
#include "base/secrets.h"
#include "capture/recorder/native_stacks.h"
#include "capture/recorder/python_stacks.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_SECONDS = 30
};

typedef struct {
    int file;
    st_entry head; /* has the step, the time, and the thread that trains as its stream */
    st_path directory;
} delivery;

static st_string read_code(st_log *log, const char *directory, const char *name, int line)
{
    st_path path;
    st_path_set(path, "%s/%s", name[0] == '/' ? "" : directory, name);
    char *code = st_source_line(path, line);
    st_string string = st_log_intern_concealed(log, code);
    free(code);
    return string;
}

/* Each part is a frame of its own, so what was found survives if the rest takes too long. */
static void deliver(st_log *log, void *argument)
{
    const delivery *self = argument;
    for (size_t i = 0; i < log->entries.count; i++) {
        st_entry *entry = &log->entries.items[i];
        entry->step = self->head.step;
        entry->time = self->head.time;
        if (entry->kind == STEPTRACE_FRAME && entry->stream == self->head.stream)
            entry->code = read_code(log, self->directory, st_log_text(log, entry->file), entry->line);
    }
    st_frame_write(self->file, log);
}

static void add_note(st_log *log, const char *note)
{
    st_entry gap = {.kind = STEPTRACE_GAP, .ordinal = -1, .parent = -1};
    gap.step = log->entries.count ? log->entries.items[0].step : 0;
    gap.error = st_log_intern(log, note);
    st_log_add_entry(log, gap);
}

static void take(const st_client *client)
{
    const st_vitals *vitals = client->vitals;
    delivery self = {.file = client->taken,
                     .head = {.kind = STEPTRACE_STALL,
                              .step = vitals->step < 0 ? 0 : vitals->step,
                              .time = st_wall_time(),
                              .stream = (uint32_t)vitals->trainer,
                              .ordinal = -1,
                              .parent = -1}};
    memcpy(self.directory, vitals->directory, sizeof self.directory - 1);
    st_log log = {0};
    st_error error = {0};
    self.head.file = st_log_intern(&log, self.directory);
    st_log_add_entry(&log, self.head);
    if (client->memory < 0)
        add_note(&log, "there are no stacks: the rank could not open its /proc/self/mem");
    else if (vitals->python.version && !st_python_stacks(&log, client->memory, &vitals->python, &error))
        add_note(&log, error.text);
    deliver(&log, &self);
    st_log_free(&log);
    if (client->memory >= 0 &&
        !st_native_stacks(client->process, client->memory, (pid_t)self.head.stream, deliver, &self, &error)) {
        add_note(&log, error.text);
        deliver(&log, &self);
    }
}

void st_taker_start(st_client *client)
{
    if (client->taker || !client->vitals ||
        (client->taken = memfd_create("steptrace-stacks", MFD_CLOEXEC)) < 0)
        return;
    client->taken_at = client->moves;
    pid_t child = fork();
    if (child == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGALRM, SIG_DFL);
        alarm(MOST_SECONDS);
        take(client);
        _exit(0);
    }
    if (child < 0)
        close(client->taken);
    else
        client->taker = child;
}

static void remove_stacks(st_client *client, const st_store *store)
{
    st_path name;
    st_rank_file_name(name, &client->rank, ST_STACKS_FILE);
    if (client->has_stacks)
        st_file_remove(store, name);
    client->has_stacks = false;
}

/* A rank that is ending may have been caught on its way out, which says nothing about where it was stuck. */
static bool is_worth_keeping(const st_client *client, const st_log *stacks)
{
    char byte;
    bool is_gone = recv(client->socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
    return stacks->entries.count && client->taken_at == client->vitals->moves &&
           !(client->has_stacks && (is_gone || client->vitals->ending));
}

bool st_taker_collect(st_client *client, const st_store *store, bool wait, st_error *error)
{
    int status = 0;
    if (!client->taker || TEMP_FAILURE_RETRY(waitpid(client->taker, &status, wait ? 0 : WNOHANG)) == 0)
        return true;
    st_log stacks = {0};
    bool saved = st_frames_read(client->taken, 0, &stacks, error);
    close(client->taken);
    client->taker = 0;
    if (saved && is_worth_keeping(client, &stacks)) {
        if (status != 0)
            add_note(&stacks, "some native stacks are missing: reading them was cut short");
        st_path name;
        st_rank_file_name(name, &client->rank, ST_STACKS_FILE);
        remove_stacks(client, store);
        saved = client->has_stacks = st_file_write(store, name, &stacks, NULL, true, error);
    }
    st_log_free(&stacks);
    return saved;
}

void st_taker_discard(st_client *client, const st_store *store)
{
    if (client->taker && client->taken_at != client->moves)
        kill(client->taker, SIGALRM); /* which it holds back while one of the job's threads is halted */
    remove_stacks(client, store);
}
