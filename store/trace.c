#include "store/trace.h"

#include "base/layout.h"
#include "base/value.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_empty(const char *directory)
{
    DIR *listing = opendir(directory);
    size_t count = 0;
    while (listing && count <= 2 && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count <= 2;
}

static void make_parents(const char *path)
{
    st_path parent;
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));)
        if (slash[strspn(slash, "/")] && st_path_set(parent, "%.*s", (int)(slash - path), path))
            mkdir(parent, 0777);
}

bool st_trace_create(st_store *store, const char *path, const st_log *run, int *lock, st_error *error)
{
    *store = (st_store){.shown = path};
    make_parents(path);
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || !realpath(path, store->root) ||
        (*lock = open(store->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return st_fail(error, "cannot use %s for the trace: %s. Next: give -o another directory", path,
                       strerror(errno));
    if (st_store_has(store, ST_RUN_FILE))
        return st_fail(error,
                       "%s already holds another run, and nothing was overwritten. "
                       "Next: give -o a new directory",
                       path);
    if (!is_empty(store->root))
        return st_fail(error, "%s is not empty, and nothing was overwritten. Next: give -o a new directory",
                       path);
    uint64_t random[2];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return st_fail(error, "cannot name the run: %s", strerror(errno));
    snprintf(store->run, sizeof store->run, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    fchmod(*lock, 0700);
    flock(*lock, LOCK_SH);
    return st_file_write(store, ST_RUN_FILE, run, run->bytes.items, true, error) ||
           st_fail(error, "%s. Next: give -o another directory", error->text);
}

/* Into other_ranks, ordered by attempt and rank. */
static bool list_ranks(st_trace *trace, st_error *error)
{
    st_numbers attempts = {0};
    bool listed = st_list_numbered(trace->store.root, ST_ATTEMPT_DIRECTORY, &attempts) ||
                  st_fail(error, "cannot list %s: %s", trace->store.shown, strerror(errno));
    trace->attempts = attempts.count;
    for (size_t i = 0; listed && i < attempts.count; i++) {
        st_path directory;
        st_numbers ranks = {0};
        st_path_set(directory, "%s/" ST_ATTEMPT_DIRECTORY, trace->store.root, attempts.items[i]);
        listed = st_list_numbered(directory, "rank-%" PRId64, &ranks) ||
                 st_fail(error, "cannot list %s: %s", directory, strerror(errno));
        for (size_t j = 0; listed && j < ranks.count; j++) {
            st_rank rank = {.attempt = attempts.items[i], .number = ranks.items[j]};
            listed = st_rank_list(&trace->store, &rank, error);
            ST_ADD(trace->other_ranks, rank);
        }
        free(ranks.items);
    }
    free(attempts.items);
    return listed;
}

static void note_files(st_log *end, const st_rank *rank)
{
    st_path name;
    for (size_t i = 0; i < rank->segments.count; i++) {
        st_segment segment = rank->segments.items[i];
        segment.is_spool = false;
        st_segment_name(name, rank, segment);
        st_log_add_text(end, STEPTRACE_NOTE, name, "");
    }
    for (size_t i = 0; i < rank->snapshots.count; i++) {
        st_snapshot_name(name, rank, rank->snapshots.items[i]);
        st_log_add_text(end, STEPTRACE_NOTE, name, "");
    }
}

bool st_trace_end(const st_store *store, int wait_status, st_error *error)
{
    st_trace trace = {.store = *store};
    st_log *end = &trace.end;
    st_log_add_entry(end, (st_entry){.kind = STEPTRACE_EXIT, .time = st_wall_time()});
    if (WIFSIGNALED(wait_status))
        st_log_add_number(end, STEPTRACE_SETTING, "signal", WTERMSIG(wait_status));
    else
        st_log_add_number(end, STEPTRACE_SETTING, "status", WEXITSTATUS(wait_status));
    bool ended = list_ranks(&trace, error);
    for (size_t i = 0; i < trace.other_ranks.count; i++)
        note_files(end, &trace.other_ranks.items[i]);
    ended = ended && st_file_write(store, ST_END_FILE, end, end->bytes.items, true, error);
    st_trace_close(&trace);
    return ended;
}

/* Writers hold shared locks on their directories. Another reader's probe lasts microseconds. */
static bool is_locked(const char *directory)
{
    int file = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool locked = file >= 0;
    for (int tries = 0; locked && tries < 3; tries++) {
        usleep(tries * 2000);
        locked = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    }
    if (file >= 0)
        close(file);
    return locked;
}

/* A wrapper script may run other PyTorch programs around the one that trains. */
static void choose_attempt(st_trace *trace)
{
    int64_t last = -1;
    int64_t last_with_steps = -1;
    for (size_t i = 0; i < trace->other_ranks.count; i++) {
        const st_rank *rank = &trace->other_ranks.items[i];
        last = rank->attempt;
        if (rank->segments.count && rank->segments.items[rank->segments.count - 1].first_step > 0)
            last_with_steps = last;
    }
    size_t kept = 0;
    for (size_t i = 0; i < trace->other_ranks.count; i++) {
        st_rank rank = trace->other_ranks.items[i];
        if (rank.attempt == (last_with_steps >= 0 ? last_with_steps : last))
            ST_ADD(trace->ranks, rank);
        else
            trace->other_ranks.items[kept++] = rank;
    }
    trace->other_ranks.count = kept;
}

static bool find_root(st_store *store, st_error *error)
{
    const char *path = store->shown;
    struct stat status;
    if (!realpath(path, store->root) || stat(store->root, &status) != 0)
        return st_fail(error,
                       "cannot open the trace %s: %s. Next: check the path, or make one with "
                       "steptrace record -o DIR -- CMD",
                       path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return st_fail(error,
                       "%s is a file, but a trace is a directory. Next: give the directory that "
                       "record's -o named",
                       path);
    if (access(store->root, R_OK | X_OK) != 0)
        return st_fail(error, "cannot open the trace %s: %s. Next: ask its owner for access", path,
                       strerror(errno));
    if (st_store_has(store, ST_RUN_FILE) || st_store_has(store, ST_END_FILE) ||
        st_store_has(store, "attempt-0"))
        return true;
    return st_fail(error, "%s is %s. Next: make a trace with steptrace record -o DIR -- CMD", path,
                   is_empty(store->root) ? "empty" : "not a trace: it has no " ST_RUN_FILE);
}

static bool read_if_present(st_store *store, const char *name, st_log *log, st_error *error)
{
    return !st_store_has(store, name) || st_file_read(store, name, log, error);
}

bool st_trace_open(st_trace *trace, const char *path, st_error *error)
{
    *trace = (st_trace){.store.shown = path};
    st_store *store = &trace->store;
    if (!find_root(store, error))
        return false;
    /* In this order, so that a run that ends meanwhile is not taken for killed. */
    trace->running = is_locked(store->root);
    if (!st_file_read(store, ST_RUN_FILE, &trace->run, error) ||
        !read_if_present(store, ST_END_FILE, &trace->end, error) ||
        !read_if_present(store, ST_STALL_FILE, &trace->stall, error) || !list_ranks(trace, error))
        return false;
    choose_attempt(trace);
    trace->running &= trace->end.entries.count == 0;
    for (size_t i = 0; i < trace->ranks.count && !trace->running; i++) {
        st_path directory;
        const st_rank *rank = &trace->ranks.items[i];
        st_path_set(directory, "%s/" ST_RANK_DIRECTORY, store->root, rank->attempt, rank->number);
        trace->running = is_locked(directory);
    }
    return true;
}

void st_trace_close(st_trace *trace)
{
    st_log_free(&trace->run);
    st_log_free(&trace->end);
    st_log_free(&trace->stall);
    for (size_t i = 0; i < trace->ranks.count; i++)
        st_rank_free(&trace->ranks.items[i]);
    for (size_t i = 0; i < trace->other_ranks.count; i++)
        st_rank_free(&trace->other_ranks.items[i]);
    free(trace->ranks.items);
    free(trace->other_ranks.items);
}

const st_rank *st_trace_rank(const st_trace *trace, int64_t number)
{
    for (size_t i = 0; i < trace->ranks.count; i++)
        if (trace->ranks.items[i].number == number)
            return &trace->ranks.items[i];
    return NULL;
}

int64_t st_trace_figure(const st_log *log, const char *name, int64_t missing)
{
    return st_value_integer(log, log->entries.count ? log->entries.items : NULL, STEPTRACE_SETTING, name,
                            missing);
}

void st_trace_find_missing(const st_trace *trace, bool snapshots_too, st_strings *problems)
{
    if (trace->end.entries.count == 0) {
        st_error error = {0};
        for (size_t i = 0; i < trace->ranks.count; i++)
            for (size_t j = 0; j < trace->ranks.items[i].segments.count; j++)
                if (!st_segment_follows_on(&trace->store, &trace->ranks.items[i], j, &error))
                    ST_ADD(*problems, st_format("%s", error.text));
        return;
    }
    ST_EACH_VALUE (value, &trace->end, trace->end.entries.items) {
        const char *name = st_log_text(&trace->end, value->name);
        st_path spool;
        st_path_set(spool, "%.*sspool", (int)strlen(name) - 2, name);
        if (value->role == STEPTRACE_NOTE && (snapshots_too || !strstr(name, "/snapshot-")) &&
            !st_store_has(&trace->store, name) && !st_store_has(&trace->store, spool))
            ST_ADD(*problems, st_format("%s/%s is missing", trace->store.shown, name));
    }
}

bool st_trace_has_all_records(const st_trace *trace, st_error *error)
{
    st_strings missing = {0};
    st_trace_find_missing(trace, false, &missing);
    bool present = missing.count == 0 || st_fail_damaged(error, "%s", missing.items[0]);
    st_strings_free(&missing);
    return present;
}
