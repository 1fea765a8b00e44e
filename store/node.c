#include "store/node.h"

#include "base/bounds.h"
#include "base/layout.h"
#include "base/value.h"
#include "store/litter.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define HEX "[0-9a-f]"

bool st_is_node_name(const char *name)
{
    return strlen(name) < ST_NODE_NAME_SIZE &&
           fnmatch(ST_NODE_PREFIX "*-" HEX HEX HEX HEX HEX HEX HEX HEX, name, FNM_PATHNAME) == 0;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

size_t st_list_nodes(const char *directory, st_strings *names)
{
    DIR *listing = opendir(directory);
    size_t others = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (st_is_node_name(entry->d_name))
            ST_ADD(*names, st_format("%s", entry->d_name));
        else
            others += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    }
    if (listing)
        closedir(listing);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return others;
}

void st_node_file_name(st_path path, const st_node *node, const char *file)
{
    st_path_set(path, "%s%s%s", node->name ? node->name : "", node->name ? "/" : "", file);
}

/* Writers hold shared locks on their directories. Another reader's probe lasts microseconds. */
bool st_is_in_use(const st_store *store, const char *name)
{
    st_path path;
    st_path_set(path, "%s/%s", store->root, name);
    int file = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool locked = file >= 0;
    for (int tries = 0; locked && tries < 3; tries++) {
        if (tries)
            usleep(tries * 2000);
        locked = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    }
    if (file >= 0)
        close(file);
    return locked;
}

static bool has_file(const st_store *store, const st_node *node, const char *file)
{
    st_path name;
    st_node_file_name(name, node, file);
    return st_store_has(store, name);
}

static bool has_stalled(const st_store *store, const st_node *node)
{
    return has_file(store, node, ST_STALL_FILE) || st_node_lists(node, ST_STALL_FILE);
}

/* False for trouble other than damage. */
static bool read_own(st_store *store, st_node *node, const char *file, st_log *log, st_error *error)
{
    st_path name;
    st_node_file_name(name, node, file);
    if (st_file_read(store, name, log, error) &&
        (log->entries.count == 1 ||
         st_fail_damaged(error, "%s/%s is damaged: it is not one entry", store->shown, name)))
        return true;
    st_log_free(log);
    if (!error->damage)
        return false;
    if (log != &node->stall || has_stalled(store, node)) /* a job may move again */
        ST_ADD(node->damage, st_format("%s", error->text));
    error->damage = false;
    return true;
}

static bool has_ended(const st_store *store, const st_node *node)
{
    const st_log *run = &node->run;
    return has_file(store, node, ST_HAS_END) || has_file(store, node, ST_END_FILE) ||
           st_value_integer(run, run->entries.items, STEPTRACE_SETTING, "baseline", 0);
}

bool st_node_read(st_store *store, st_node *node, st_error *error)
{
    /* In this order, so that a run that ends meanwhile is not taken for killed. */
    bool in_use = st_is_in_use(store, node->name ? node->name : "");
    bool read = read_own(store, node, ST_RUN_FILE, &node->run, error) &&
                (!has_ended(store, node) || read_own(store, node, ST_END_FILE, &node->end, error)) &&
                (!has_stalled(store, node) || read_own(store, node, ST_STALL_FILE, &node->stall, error));
    node->running = in_use && node->end.entries.count == 0;
    return read && (node->run.entries.count || st_fail_damaged(error, "%s", node->damage.items[0]));
}

bool st_node_lists(const st_node *node, const char *file)
{
    return st_value_find(&node->end, node->end.entries.items, STEPTRACE_NOTE, file) != NULL;
}

void st_node_free(st_node *node)
{
    free(node->name);
    st_log_free(&node->run);
    st_log_free(&node->end);
    st_log_free(&node->stall);
    st_strings_free(&node->damage);
}

static bool list_attempt(const st_store *store, const char *directory, st_rank rank, st_ranks *ranks,
                         st_error *error)
{
    st_numbers numbers = {0};
    bool listed = st_list_numbered(directory, "rank-%" PRId64, &numbers) ||
                  st_fail(error, "cannot list %s: %s", directory, strerror(errno));
    for (size_t i = 0; listed && i < numbers.count; i++) {
        st_rank found = rank;
        found.number = numbers.items[i];
        listed = st_rank_list(store, &found, error);
        if (!found.segments.count && !found.snapshots.count)
            continue;
        ST_ADD(*ranks, found);
        if (listed && found.number >= ST_MOST_RANKS)
            listed = st_fail(
                error, "%s/rank-%" PRId64 " is past the limit of %d ranks. Next: move it out of the trace",
                directory, found.number, ST_MOST_RANKS);
    }
    free(numbers.items);
    return listed;
}

/* A `record` that lived to write its end has cleared up after its recorder. */
static void remove_litter(const st_store *store, const st_node *node, const st_ranks *ranks, size_t first)
{
    st_path name;
    st_path path;
    for (size_t i = first; i < ranks->count && !node->running && !node->end.entries.count; i++) {
        st_rank_file_name(name, &ranks->items[i], "");
        if (st_path_set(path, "%s/%s", store->root, name))
            st_litter_remove(path);
    }
}

bool st_node_list_ranks(const st_store *store, const st_node *node, st_ranks *ranks, st_error *error)
{
    st_path root;
    st_numbers attempts = {0};
    size_t first = ranks->count;
    st_path_set(root, "%s/%s", store->root, node->name ? node->name : ".");
    bool listed = st_list_numbered(root, ST_ATTEMPT_DIRECTORY, &attempts) ||
                  st_fail(error, "cannot list %s: %s", store->shown, strerror(errno));
    for (size_t i = 0; listed && i < attempts.count; i++) {
        st_path directory;
        st_path_set(directory, "%s/" ST_ATTEMPT_DIRECTORY, root, attempts.items[i]);
        listed = list_attempt(store, directory, (st_rank){.attempt = attempts.items[i], .node = node->name},
                              ranks, error);
    }
    free(attempts.items);
    st_litter_remove(root);
    remove_litter(store, node, ranks, first);
    return listed;
}

void st_ranks_free(st_ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        st_rank_free(&ranks->items[i]);
    free(ranks->items);
    *ranks = (st_ranks){0};
}
