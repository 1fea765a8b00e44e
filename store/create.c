/* Making a trace or joining one, and ending it. */
#include "store/trace.h"

#include "base/layout.h"
#include "base/value.h"
#include "store/costs.h"
#include "store/litter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

void st_make_parents(const char *path)
{
    st_path parent;
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));)
        if (slash[strspn(slash, "/")] && st_path_set(parent, "%.*s", (int)(slash - path), path))
            mkdir(parent, 0777);
}

static bool cannot_use(const st_store *store, st_error *error)
{
    return st_fail(error, "cannot use %s for the trace: %s. Next: give -o another directory", store->shown,
                   strerror(errno));
}

static bool holds_another_run(const st_store *store, st_error *error)
{
    return st_fail(error,
                   "%s already holds another run, and nothing was overwritten. Next: give -o a new directory",
                   store->shown);
}

/* Makes the directory, which may hold nodes but nothing else. */
static bool make_root(st_store *store, const char *path, st_strings *nodes, st_error *error)
{
    *store = (st_store){.shown = path};
    st_make_parents(path);
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || !realpath(path, store->root) ||
        faccessat(AT_FDCWD, store->root, R_OK, 0) != 0)
        return cannot_use(store, error);
    if (st_store_has(store, ST_RUN_FILE))
        return holds_another_run(store, error);
    st_litter_remove(store->root);
    return st_list_nodes(store->root, nodes) == 0 || nodes->count ||
           st_fail(error, "%s is not empty, and nothing was overwritten. Next: give -o a new directory",
                   path);
}

static bool draw(uint64_t random[2], st_error *error)
{
    return getrandom(random, 2 * sizeof *random, 0) == 2 * sizeof *random ||
           st_fail(error, "cannot name the run: %s", strerror(errno));
}

static bool begin(const st_store *store, const st_log *run, int *lock, st_error *error)
{
    if ((*lock = open(store->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return cannot_use(store, error);
    fchmod(*lock, 0700);
    flock(*lock, LOCK_SH);
    return st_file_write(store, ST_RUN_FILE, run, run->bytes.items, true, error) ||
           st_fail(error, "%s. Next: give -o another directory", error->text);
}

bool st_trace_create(st_store *store, const char *path, const st_log *run, int *lock, st_error *error)
{
    st_strings nodes = {0};
    uint64_t random[2];
    bool is_new =
        make_root(store, path, &nodes, error) && (nodes.count == 0 || holds_another_run(store, error));
    st_strings_free(&nodes);
    if (!is_new || !draw(random, error))
        return false;
    snprintf(store->run, sizeof store->run, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    return begin(store, run, lock, error);
}

static uint64_t command_hash(const st_log *run)
{
    uint64_t hash = 0;
    ST_EACH_ENTRY (entry, run)
        ST_EACH_VALUE (value, run, entry)
            if (value->role == STEPTRACE_ARGUMENT)
                hash = st_hash(&value->summary.digest, sizeof value->summary.digest, hash);
    return hash;
}

/* Two runs can look alike, but the second finds its seat taken. */
static bool may_follow(const st_node *holder, const st_identity *identity, const st_log *run)
{
    if (identity->rejoining == ST_REJOINS_ALWAYS ||
        st_trace_figure(&holder->run, "requeues", 0) != identity->requeues)
        return true;
    return identity->rejoining == ST_REJOINS_UNFINISHED && command_hash(&holder->run) == command_hash(run) &&
           st_trace_figure(&holder->end, "status", 1) != 0;
}

static bool has_seat(const char *name, const char *seat)
{
    const char *own = name + strlen(ST_NODE_PREFIX);
    return (size_t)(strrchr(name, '-') - own) == strlen(seat) && strncmp(own, seat, strlen(seat)) == 0;
}

/* Reads one node for the run's identifier, and then only those with this seat. */
static bool may_join(st_store *store, const st_strings *nodes, const st_identity *identity, const st_log *run,
                     st_error *error)
{
    bool may = true;
    for (size_t i = 0; may && i < nodes->count; i++) {
        st_path name;
        st_path_set(name, "%s/" ST_RUN_FILE, nodes->items[i]);
        bool same_seat = has_seat(nodes->items[i], identity->seat);
        if ((store->run[0] && !same_seat) || !st_store_has(store, name)) /* it may be starting just now */
            continue;
        st_node node = {.name = st_format("%s", nodes->items[i])};
        may = st_node_read(store, &node, error);
        if (may &&
            (strcmp(store->run, identity->run) != 0 || (same_seat && !may_follow(&node, identity, run))))
            may = holds_another_run(store, error);
        st_node_free(&node);
    }
    return may;
}

bool st_trace_join(st_store *store, const char *path, const st_identity *identity, st_log *run, int *lock,
                   st_error *error)
{
    st_strings nodes = {0};
    uint64_t random[2];
    bool may = make_root(store, path, &nodes, error) && may_join(store, &nodes, identity, run, error);
    st_strings_free(&nodes);
    if (!may || !draw(random, error))
        return false;
    chmod(store->root, 0700);
    memcpy(store->run, identity->run, sizeof store->run);
    snprintf(store->node, sizeof store->node, ST_NODE_PREFIX "%s-%08" PRIx32, identity->seat,
             (uint32_t)random[0]);
    st_path directory;
    if (!st_path_set(directory, "%s/%s", store->root, store->node) || mkdir(directory, 0700) != 0)
        return cannot_use(store, error);
    memcpy(store->root, directory, sizeof directory);
    st_log_add_number(run, STEPTRACE_SETTING, "requeues", identity->requeues);
    return begin(store, run, lock, error);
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

static void note_if_present(st_log *end, const st_store *store, const char *name)
{
    if (st_store_has(store, name))
        st_log_add_text(end, STEPTRACE_NOTE, name, "");
}

/* Ranks that were killed as hung may take a moment longer to go than their command did. */
static bool is_gone(const st_store *store, const char *directory, int64_t deadline)
{
    while (st_is_in_use(store, directory))
        if (st_steady_time() > deadline)
            return false;
    return true;
}

/* The watchdog's files are final once their ranks are gone. */
static void note_last_files(st_log *end, const st_store *store, const st_ranks *ranks)
{
    static const char *const files[] = {ST_COSTS_FILE, ST_LAUNCHES_FILE, ST_STACKS_FILE, ST_ENDED_FILE};
    int64_t deadline = st_store_has(store, ST_STALL_FILE) ? st_steady_time() + (int64_t)2 * ST_SECOND : 0;
    st_path name;
    for (size_t i = 0; i < ranks->count; i++) {
        st_rank_file_name(name, &ranks->items[i], "");
        if (!is_gone(store, name, deadline))
            return;
        for (size_t j = 0; j < ST_COUNT(files); j++) {
            st_rank_file_name(name, &ranks->items[i], files[j]);
            note_if_present(end, store, name);
        }
    }
    note_if_present(end, store, ST_STALL_FILE);
}

bool st_trace_end(const st_store *store, int wait_status, int64_t interrupted, st_error *error)
{
    st_log end = {0};
    st_ranks ranks = {0};
    st_log_add_entry(&end, (st_entry){.kind = STEPTRACE_EXIT, .time = st_wall_time()});
    if (WIFSIGNALED(wait_status))
        st_log_add_number(&end, STEPTRACE_SETTING, "signal", WTERMSIG(wait_status));
    else
        st_log_add_number(&end, STEPTRACE_SETTING, "status", WEXITSTATUS(wait_status));
    if (interrupted)
        st_log_add_number(&end, STEPTRACE_SETTING, "interrupted", interrupted);
    st_log bare = {0}; /* for a disk that has no room for the list of files */
    st_log_copy_entry(&bare, &end, end.entries.items);
    bool ended = st_node_list_ranks(store, &(st_node){0}, &ranks, error);
    for (size_t i = 0; i < ranks.count; i++)
        note_files(&end, &ranks.items[i]);
    note_last_files(&end, store, &ranks);
    ended = ended && (st_file_write(store, ST_END_FILE, &end, end.bytes.items, true, error) ||
                      st_file_write(store, ST_END_FILE, &bare, bare.bytes.items, true, error));
    st_log_free(&bare);
    st_path witness;
    if (ended && st_path_set(witness, "%s/" ST_HAS_END, store->root))
        mkdir(witness, 0700);
    st_ranks_free(&ranks);
    st_log_free(&end);
    return ended;
}
